#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "examples/train/data/batch.h"
#include "examples/train/data/encoding.h"
#include "examples/train/data/labels.h"

namespace gradsum::train {

/// What a feature stands for, in the user's terms. Checkpoints hold the kinds by number.
struct FeatureName {
  enum class Kind : std::uint8_t { category, number, missing, bucket, score, value };

  std::uint64_t id = 0;
  std::uint32_t field = 0;
  Kind kind = Kind::category;
  std::uint8_t bucket = 0;
  /// As the file spells it: a category, a number, or the index of a libsvm feature.
  std::string_view text{};
};

/// Turns rows into examples. A feature's id depends only on its column and value, and on the
/// encoding. Threads may share a parser, each with a splitter of its own.
class Parser {
 public:
  using NameVisitor = std::function<void(const FeatureName&)>;

  virtual ~Parser() = default;

  /// Appends one example. Throws Error with the file, the line and the cause if `row` is malformed.
  virtual void parse(const Row& row, Splitter& splitter, Batch& batch) const = 0;
  /// Shows `visit` the name of each feature that parse() would append.
  virtual void name(const Row& row, Splitter& splitter, const NameVisitor& visit) const = 0;

  /// How many groups the features fall into, such as the columns of a table; at least 1.
  virtual std::int64_t fields() const = 0;
};

/// For csv, ratings and criteo.
std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const Encoding& encoding);
std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const Encoding& encoding);

}  // namespace gradsum::train
