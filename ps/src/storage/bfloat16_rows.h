#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// Rows whose values are bfloat16, two to a float, followed by their state in float32. A finite
/// value never rounds to infinity.
class Bfloat16Rows {
 public:
  explicit Bfloat16Rows(const TableOptions& table);

  std::size_t value_floats() const { return (width_ + 1) / 2; }

  void read(const float* row, float* values) const;
  /// Rounds to nearest.
  void write(const float* values, float* row) const;
  /// Makes one row of `values` what write() and then read() would.
  void round(float* values) const;
  /// As cpu::gather_rows.
  void gather(std::span<const float* const> rows, float* out) const;
  /// As cpu::update_rows, in float32. Each result then rounds up with a chance that is its share of
  /// the gap, so that small updates add up. The draw is a function of the seed, the name, the id,
  /// the column and the optimizer's step.
  bool update(const UpdateRule& rule, std::span<const std::int64_t> ids,
              std::span<float* const> rows, cpu::GradientRows gradients, ThreadPool* pool) const;

 private:
  std::size_t width_;
  std::uint64_t key_;
};

}  // namespace gradsum::ps
