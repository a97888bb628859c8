#pragma once

#include <cstdint>
#include <vector>

#include "examples/train/data/batch.h"

namespace gradsum::train {

/// The parsed examples of the first rows of a window, so that no epoch parses them again.
class ExampleCache {
 public:
  ExampleCache() = default;
  /// For as many of `rows` rows as fit in `bytes_max`.
  ExampleCache(std::size_t rows, std::int64_t bytes_max) : rows_(rows), bytes_left_(bytes_max) {}

  /// Keeps the one example of `example` as that of the next row. False if there is no room.
  bool add(const Batch& example);

  // Each returns false if the row is not kept.
  bool append(std::size_t row, Batch& batch) const;
  /// Ask the processor for its features, and for where those are.
  bool prefetch(std::size_t row) const;
  bool prefetch_entry(std::size_t row) const {
    if (row < entries_.size()) __builtin_prefetch(&entries_[row]);
    return row < entries_.size();
  }

 private:
  struct Entry {
    std::uint32_t first_id = 0;
    /// In `values_` and `fields_`. Rows of a table mostly have the same, and then share them.
    std::uint32_t first_value = 0;
    std::uint32_t features = 0;
    float weight = 1;
    double label = 0;
  };

  std::size_t rows_ = 0;
  std::int64_t bytes_left_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::int64_t> ids_;
  std::vector<float> values_;
  std::vector<std::uint32_t> fields_;
};

}  // namespace gradsum::train
