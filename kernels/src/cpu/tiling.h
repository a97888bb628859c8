#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/src/broadcast.h"
#include "kernels/src/cpu/tile_loops.h"

namespace gradsum::cpu {

/// A few tiles of values fit in the first-level cache together.
constexpr std::size_t tile_bytes = std::size_t{8} << 10;

/// Cuts a pass into tiles. Columns run along the last axis and rows along one other. Tiles are
/// numbered so that those that add to the same outputs, a "group", follow each other.
struct Tiling {
  explicit Tiling(const Pass& pass);

  int row_axis;
  int column_axis;
  /// Of all tiles but the last along an axis.
  Extent extent{};
  bool sums = false;
  bool sums_rows = false;
  bool sums_columns = false;
  std::size_t groups = 1;
  std::size_t group_tiles = 1;
  /// The axes, from the one that changes fastest with a tile's number.
  std::array<int, Shape::rank_max> order{};
  /// A tile's size along each axis.
  std::array<std::int64_t, Shape::rank_max> steps{};
};

/// Visits tiles in the order of their numbers.
class TileCursor {
 public:
  TileCursor(const Pass& pass, const Tiling& tiling, std::size_t tile);

  Extent extent() const { return {size_along(tiling_.row_axis), size_along(tiling_.column_axis)}; }

  Block block(const Strided& operand) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < shape_.rank(); ++axis) offset += index_[axis] * operand.strides[axis];
    return {operand.data + offset * element_bytes_, operand.strides[tiling_.row_axis],
            operand.strides[tiling_.column_axis]};
  }

  void advance() {
    for (int at = 0; at < shape_.rank(); ++at) {
      const int axis = tiling_.order[at];
      index_[axis] += tiling_.steps[axis];
      if (index_[axis] < shape_[axis]) return;
      index_[axis] = 0;
    }
  }

 private:
  std::size_t size_along(int axis) const {
    return static_cast<std::size_t>(std::min(tiling_.steps[axis], shape_[axis] - index_[axis]));
  }

  const Shape& shape_;
  const Tiling& tiling_;
  std::int64_t element_bytes_;
  std::array<std::int64_t, Shape::rank_max> index_{};
};

}  // namespace gradsum::cpu
