#include "kernels/src/cpu/tiling.h"

#include <span>

#include "core/src/dtypes.h"

namespace gradsum::cpu {
namespace {

/// Below this many elements, moving to a tile costs more than the work in it.
constexpr std::int64_t tile_elements_min = 128;
/// Of a tile in which some tensor runs down the columns: each column is a cache line or more.
constexpr std::int64_t transposed_columns_max = 64;

std::int64_t divide_up(std::int64_t count, std::int64_t unit) { return (count + unit - 1) / unit; }

/// The axis before the last, unless that would make tiny tiles and another is longer.
int choose_row_axis(const Shape& shape) {
  const int last = shape.rank() - 1;
  int best = last - 1;
  for (int axis = last - 2; axis >= 0 && shape[best] * shape[last] < tile_elements_min; --axis) {
    if (shape[axis] > shape[best]) best = axis;
  }
  return best;
}

bool has_transposed_tensor(const Pass& pass, int row_axis, int column_axis) {
  const auto transposed = [&](const Strided& operand) {
    return Block{nullptr, operand.strides[row_axis], operand.strides[column_axis]}.is_transposed();
  };
  return std::ranges::any_of(
      std::span(pass.formulas).first(pass.formula_count), [&](const Formula<Strided>& formula) {
        return transposed(formula.out) || std::ranges::any_of(formula.inputs, transposed);
      });
}

}  // namespace

Tiling::Tiling(const Pass& pass)
    : row_axis(choose_row_axis(pass.shape)),
      column_axis(pass.shape.rank() - 1),
      sums_rows(pass.sums_over(row_axis)),
      sums_columns(pass.sums_over(column_axis)) {
  const auto values = static_cast<std::int64_t>(tile_bytes / element_bytes(sum_dtype(pass.dtype)));
  const bool transposed = has_transposed_tensor(pass, row_axis, column_axis);
  const std::int64_t columns =
      std::min(pass.shape[column_axis], transposed ? transposed_columns_max : values);
  std::int64_t rows = std::min(pass.shape[row_axis], values / columns);
  if (sums_rows && !sums_columns) rows = std::min<std::int64_t>(rows, summed_rows_max);
  extent = {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
  steps.fill(1);
  steps[row_axis] = rows;
  steps[column_axis] = columns;

  int placed = 0;
  for (const bool summed : {true, false}) {
    for (int axis = column_axis; axis >= 0; --axis) {
      if (pass.sums_over(axis) != summed) continue;
      order[placed++] = axis;
      sums = sums || summed;
      (summed ? group_tiles : groups) *=
          static_cast<std::size_t>(divide_up(pass.shape[axis], steps[axis]));
    }
  }
}

TileCursor::TileCursor(const Pass& pass, const Tiling& tiling, std::size_t tile)
    : shape_(pass.shape),
      tiling_(tiling),
      element_bytes_(static_cast<std::int64_t>(element_bytes(pass.dtype))) {
  auto rest = static_cast<std::int64_t>(tile);
  for (int at = 0; rest > 0; ++at) {
    const int axis = tiling.order[at];
    const std::int64_t tiles = divide_up(shape_[axis], tiling.steps[axis]);
    index_[axis] = rest % tiles * tiling.steps[axis];
    rest /= tiles;
  }
}

}  // namespace gradsum::cpu
