#pragma once

#include <cstdint>
#include <vector>

#include "examples/train/data/batch.h"

namespace gradsum::train {

/// Parsed examples by their row's number, so that later epochs need not parse them again.
class ExampleCache {
 public:
  /// Empties it, to hold those of `rows` rows that fit in `bytes_max`.
  void reset(std::size_t rows, std::int64_t bytes_max);

  /// Keeps the last example of `batch` as that of `row`, if there is room.
  void keep(std::size_t row, const Batch& batch);
  /// Appends the example of `row` to `batch`, or returns false if it is not kept.
  bool append(std::size_t row, Batch& batch) const;
  /// Asks the processor for it. False if it is not kept.
  bool prefetch(std::size_t row) const;
  void prefetch_entry(std::size_t row) const {
    if (!entries_.empty()) __builtin_prefetch(&entries_[row]);
  }

 private:
  static constexpr std::uint32_t absent = UINT32_MAX;

  struct Entry {
    std::uint32_t first_id = absent;
    /// In `values_` and `fields_`. Rows of a table mostly have the same, and then share them.
    std::uint32_t first_value = 0;
    std::uint32_t features = 0;
    double label = 0;
  };

  std::vector<Entry> entries_;
  std::vector<std::int64_t> ids_;
  std::vector<float> values_;
  std::vector<std::uint32_t> fields_;
  std::size_t features_max_ = 0;
};

}  // namespace gradsum::train
