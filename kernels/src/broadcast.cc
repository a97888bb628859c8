#include "kernels/src/broadcast.h"

#include <gradsum/kernels/elementwise.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/src/fail.h"

namespace gradsum {
namespace {

/// The size of `shape` along `axis` of a shape of `rank`, with the last axes lined up.
std::int64_t aligned_size(const Shape& shape, int axis, int rank) {
  const int own = axis - (rank - shape.rank());
  return own < 0 ? 1 : shape[own];
}

/// The axes of a pass while they are being sorted and merged.
class Axes {
 public:
  explicit Axes(const Shape& shape) : shape_(shape) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1) order_[count_++] = axis;
    }
  }

  void add(const Tensor& tensor, Strided& operand) {
    const int missing = shape_.rank() - tensor.rank();
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.shape()[axis] != 1) operand.strides[axis + missing] = tensor.strides()[axis];
    }
    operand.data = tensor.address();
    operands_[operand_count_++] = &operand;
  }

  void sort() {
    for (int next = 1; next < count_; ++next) {
      for (int at = next; at > 0 && belongs_inside(order_[at - 1], order_[at]); --at) {
        std::swap(order_[at - 1], order_[at]);
      }
    }
  }

  void merge() {
    int kept = 0;
    for (int at = 0; at < count_; ++at) {
      if (kept > 0 && steps_evenly(order_[kept - 1], order_[at])) {
        shape_[order_[at]] *= shape_[order_[--kept]];
      }
      order_[kept++] = order_[at];
    }
    count_ = kept;
  }

  /// Rewrites the operands' strides for the shape that it returns.
  Shape finish() const {
    const int padding = std::max(0, 2 - count_);
    for (Strided* operand : operands()) {
      const auto strides = std::exchange(operand->strides, {});
      for (int at = 0; at < count_; ++at) operand->strides[padding + at] = strides[order_[at]];
    }
    Shape shape;
    for (int at = -padding; at < count_; ++at) shape.push_back(at < 0 ? 1 : shape_[order_[at]]);
    return shape;
  }

 private:
  std::span<Strided* const> operands() const { return {operands_.data(), operand_count_}; }

  bool belongs_inside(int outer, int inner) const {
    bool wished = false;
    for (const Strided* operand : operands()) {
      const std::int64_t outer_step = std::abs(operand->strides[outer]);
      const std::int64_t inner_step = std::abs(operand->strides[inner]);
      if (outer_step == 0 || inner_step == 0) continue;
      if (outer_step >= inner_step) return false;
      wished = true;
    }
    return wished;
  }

  bool steps_evenly(int outer, int inner) const {
    return std::ranges::all_of(operands(), [&](const Strided* operand) {
      return operand->strides[outer] == operand->strides[inner] * shape_[inner];
    });
  }

  Shape shape_;
  std::array<int, Shape::rank_max> order_{};
  int count_ = 0;
  std::array<Strided*, 2 * (inputs_max + 1)> operands_{};
  std::size_t operand_count_ = 0;
};

}  // namespace

Shape broadcast_shape_for(std::string_view operation, const Shape& a, const Shape& b) {
  Shape shape = a.rank() >= b.rank() ? a : b;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t x = aligned_size(a, axis, shape.rank());
    const std::int64_t y = aligned_size(b, axis, shape.rank());
    if (std::min(x, y) < Shape::unknown) {
      fail("{}: expected sizes that are 0 or more or unknown, got {} and {}", operation,
           to_string(a), to_string(b));
    }
    if (x == 1 || (x == Shape::unknown && y != 1)) {
      shape[axis] = y;
    } else if (y == 1 || y == Shape::unknown || x == y) {
      shape[axis] = x;
    } else {
      fail("{}: expected shapes that broadcast together, got {} and {}", operation, to_string(a),
           to_string(b));
    }
  }
  return shape;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  return broadcast_shape_for("broadcast_shape", a, b);
}

Pass plan_pass(const Shape& shape, std::span<const Formula<const Tensor*>> formulas) {
  Pass pass;
  pass.dtype = formulas.front().out->dtype();
  Axes axes(shape);
  for (const Formula<const Tensor*>& formula : formulas) {
    Formula<Strided>& planned = pass.formulas[pass.formula_count++];
    planned.rule = formula.rule;
    planned.accumulate = formula.accumulate;
    axes.add(*formula.out, planned.out);
    for (std::size_t i = 0; i < arity(formula.rule); ++i) {
      axes.add(*formula.inputs[i], planned.inputs[i]);
    }
  }
  axes.sort();
  axes.merge();
  pass.shape = axes.finish();
  return pass;
}

}  // namespace gradsum
