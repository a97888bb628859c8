#include <gradsum/kernels/elementwise.h>
#include <gradsum/tape/tape.h>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/results.h"
#include "worker/tape/src/graph.h"

namespace gradsum {
namespace {

using detail::Operation;

int resolve_axis(int axis, const Shape& shape, std::string_view operation) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail("{}: expected an axis of shape {}, got {}", operation, to_string(shape), axis);
  }
  return axis < 0 ? axis + shape.rank() : axis;
}

Shape without_axis(const Shape& shape, int axis) {
  return join(axes(shape, 0, axis), axes(shape, axis + 1, shape.rank()));
}

/// A sum is the gradient of a broadcast, here from `kept`, which has the elements of `result`.
Value sum_to(const Operation& in, const Shape& kept, const Shape& result) {
  const Tensor model = Tensor::empty({}, in[0].dtype(), in[0].device()).broadcast_to(kept);
  const Tensor total =
      add_backward(in[0], model, in[0], {.b = {.wanted = false}, .pool = in.pool()}).a;
  return in.record(total.reshape(result),
                   [kept, whole = in[0].shape()](const Tensor& gradient, const auto& /*wanted*/) {
                     return std::vector<Gradient>{gradient.reshape(kept).broadcast_to(whole)};
                   });
}

}  // namespace

Value sum(const Value& value) { return sum_to(Operation("sum", {value}), {}, {}); }

Value sum(const Value& value, int axis) {
  const Operation in("sum", {value});
  Shape kept = in[0].shape();
  axis = resolve_axis(axis, kept, "sum");
  kept[axis] = 1;
  return sum_to(in, kept, without_axis(kept, axis));
}

Value reshape(const Value& value, const Shape& shape) {
  const Operation in("reshape", {value});
  return in.record(in[0].reshape(shape),
                   [before = in[0].shape()](const Tensor& gradient, const auto& /*wanted*/) {
                     return std::vector<Gradient>{gradient.reshape(before)};
                   });
}

Value transpose(const Value& value) {
  const Operation in("transpose", {value});
  return in.record(in[0].transpose().contiguous(),
                   [](const Tensor& gradient, const auto& /*wanted*/) {
                     return std::vector<Gradient>{gradient.transpose().contiguous()};
                   });
}

Value concatenate(const std::vector<Value>& values, int axis) {
  const Operation in("concatenate", values);
  Shape shape = in[0].shape();
  axis = resolve_axis(axis, shape, "concatenate");
  std::vector<std::int64_t> cuts = {0};
  for (const Tensor& part : in.inputs()) {
    if (part.rank() != shape.rank() ||
        without_axis(part.shape(), axis) != without_axis(shape, axis)) {
      fail("concatenate: expected shapes that differ only in axis {}, got {} and {}", axis,
           to_string(shape), to_string(part.shape()));
    }
    cuts.push_back(cuts.back() + part.shape()[axis]);
  }
  shape[axis] = cuts.back();
  const Tensor whole = new_result(shape, in[0].dtype(), in[0].device());
  for (std::size_t i = 0; i < values.size(); ++i) {
    whole.slice(axis, cuts[i], cuts[i + 1]).copy_from(in[i]);
  }
  return in.record(whole, [axis, cuts](const Tensor& gradient, const std::vector<bool>& wanted) {
    std::vector<Gradient> parts;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      parts.emplace_back(gradient.slice(axis, cuts[i], cuts[i + 1]));
    }
    return parts;
  });
}

}  // namespace gradsum
