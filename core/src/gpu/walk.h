#pragma once

#include <gradsum/core/shape.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/src/host_device.h"

namespace gradsum::gpu {

/// Turns a thread's number into an offset in each of several strided tensors.
template <std::size_t operands>
class Walk {
 public:
  using Offsets = std::array<std::int64_t, operands>;

  /// Adds an axis inside those that are there, or merges it into the last if all step evenly.
  void add_axis(std::int64_t size, const Offsets& strides) {
    if (size == 1) return;
    count_ *= size;
    bool merges = rank_ > 0;
    for (std::size_t i = 0; merges && i < operands; ++i) {
      merges = strides_[rank_ - 1][i] == strides[i] * size;
    }
    if (!merges) sizes_[rank_++] = 1;
    sizes_[rank_ - 1] *= size;
    strides_[rank_ - 1] = strides;
  }

  GRADSUM_HD std::int64_t count() const { return count_; }

  /// Whether the first tensor's elements follow each other in memory.
  bool is_unbroken() const { return rank_ == 0 || (rank_ == 1 && strides_[0][0] == 1); }

  GRADSUM_HD Offsets operator()(std::int64_t index) const {
    Offsets offsets{};
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      // The outermost axis takes what is left, so a contiguous walk divides nothing.
      const std::int64_t rest = axis == 0 ? 0 : index / sizes_[axis];
      const std::int64_t place = index - rest * sizes_[axis];
      for (std::size_t i = 0; i < operands; ++i) offsets[i] += place * strides_[axis][i];
      index = rest;
    }
    return offsets;
  }

 private:
  int rank_ = 0;
  std::int64_t count_ = 1;
  std::array<std::int64_t, Shape::rank_max> sizes_{};
  std::array<Offsets, Shape::rank_max> strides_{};
};

}  // namespace gradsum::gpu
