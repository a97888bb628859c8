#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "examples/train/data/numeric.h"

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
  /// Sorted, for a CSV column with a few categories.
  std::vector<std::uint64_t> categories{};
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

}  // namespace gradsum::train
