#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "examples/train/data/batch.h"
#include "examples/train/data/encoding.h"
#include "examples/train/data/labels.h"
#include "examples/train/data/row_store.h"

namespace gradsum::train {

/// Turns rows into examples, for one thread. A feature's id depends only on its column and value,
/// and on the sample that the parser was made from.
class Parser {
 public:
  virtual ~Parser() = default;

  /// Appends one example. Throws Error with the file, the line and the cause if `row` is malformed.
  virtual void parse(const Row& row, Batch& batch) = 0;

  /// How many groups the features fall into, such as the columns of a table; at least 1.
  virtual std::int64_t fields() const = 0;

  virtual Encoding encoding() const = 0;

  /// Looks for signs that the test file is spelt unlike the training data. It only adds notices.
  virtual void inspect(const RowStore& /*test_rows*/) {}

  /// Choices about columns that the user may not expect.
  virtual std::vector<std::string> notices() const { return {}; }
};

/// For csv, ratings and criteo. `sample` is drawn from `rows` training rows.
std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const RowStore& sample, std::int64_t rows);
std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const RowStore& sample,
                                           std::int64_t rows);

/// Parsers that do what those with this encoding() did.
std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const Encoding& encoding);
std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const Encoding& encoding);

}  // namespace gradsum::train
