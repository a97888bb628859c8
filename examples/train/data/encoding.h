#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "examples/train/data/numeric.h"
#include "examples/train/data/row_store.h"

namespace gradsum::train {

struct Column {
  /// Its place among the schema's features.
  std::size_t feature = 0;
  /// Its place among the columns that are kept.
  std::uint32_t field = 0;
  /// Seeds the hashes of its values. The ids just above it are its own.
  std::uint64_t key = 0;
  std::optional<NumericFeature> numeric{};
  bool linear = false;
  /// Whether each number is also a category, as a postcode or a product code is.
  bool exact = false;
  /// Whether the category of an integer comes from its digits alone. In a model of metadata version
  /// 2 it comes from the nearest double, or in a column of text includes a trailing ",0".
  bool exact_digits = true;
  /// For a column of lists: the sign between the sample's items, and then those that no item had.
  std::string list_separators{};
  /// Sorted, for a CSV column with a few categories.
  std::vector<std::uint64_t> categories{};
  /// No training row so far has had a value, so what the column holds is still to be learnt.
  bool blank = false;
};

/// A libsvm feature that is a column of a table, or in another unit than most.
struct SpecialFeature {
  double size = 1;
  NumericFeature numeric{};
};

/// What a parser has learnt from its sample. Checkpoints hold it, so the ids and values that a
/// parser makes from it must never change.
struct Encoding {
  /// For every format but libsvm.
  std::vector<Column> columns{};
  // The rest is for libsvm.
  std::uint64_t fields = 0;
  double usual_size = 1;
  std::unordered_map<std::uint64_t, SpecialFeature> special{};
};

/// `sample` is drawn from `rows` training rows. Choices that the user may not expect go to
/// `notices`.
Encoding learn_columns(const Schema& schema, const RowStore& sample, std::int64_t rows,
                       std::vector<std::string>& notices);
Encoding learn_libsvm(const RowStore& sample, std::int64_t rows);

/// Adds what a sample of further training rows shows: new categories, and what blank columns hold.
void extend_columns(const Schema& schema, const RowStore& sample, std::int64_t rows,
                    Encoding& encoding, std::vector<std::string>& notices);

/// Adds a notice for each column that `test_rows` seem to spell unlike the training data.
void compare_spelling(const Schema& schema, const Encoding& encoding, const RowStore& test_rows,
                      std::vector<std::string>& notices);

}  // namespace gradsum::train
