#include "core/src/layout.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/src/fail.h"

namespace gradsum {
namespace {

/// No element repeats if each stride steps over all that the smaller strides reach.
bool may_repeat_elements(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  std::array<std::pair<std::int64_t, std::int64_t>, Shape::rank_max> steps{};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    steps.at(axis) = {std::abs(tensor.strides()[axis]), tensor.shape()[axis]};
  }
  std::ranges::sort(steps);
  std::int64_t reach = 0;
  for (const auto& [stride, size] : steps) {
    if (size <= 1) continue;
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape join(const Shape& front, const Shape& back) {
  Shape joined = front;
  for (const std::int64_t size : back) joined.push_back(size);
  return joined;
}

Shape axes(const Shape& shape, int begin, int end) {
  return Shape(std::span<const std::int64_t>(shape.begin() + begin, shape.begin() + end));
}

AddressRange::AddressRange(const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const auto item = static_cast<std::intptr_t>(element_bytes(tensor.dtype()));
  low = reinterpret_cast<std::intptr_t>(tensor.address());
  high = low + item;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::intptr_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * item;
    (reach < 0 ? low : high) += reach;
  }
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  return AddressRange(a).meets(AddressRange(b));
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.address() != b.address() || a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

void require_defined(const Tensor& tensor, std::string_view operation, std::string_view role) {
  if (!tensor.defined()) fail("{}: expected a tensor for {}, got an absent one", operation, role);
}

void require_on(const Device& device, const Tensor& tensor, std::string_view operation,
                std::string_view role) {
  if (tensor.defined() && tensor.device() != device) {
    fail("{}: expected {} on {}, got a tensor on {}", operation, role, to_string(device),
         to_string(tensor.device()));
  }
}

void require_writable(const Tensor& tensor, std::string_view operation, std::string_view role) {
  require_defined(tensor, operation, role);
  if (!tensor.writable()) {
    fail("{}: expected {} to be writable, got a read-only tensor", operation, role);
  }
  if (may_repeat_elements(tensor)) {
    fail("{}: expected the elements of {} to be distinct, got shape {} with strides {}", operation,
         role, to_string(tensor.shape()), to_string(tensor.strides()));
  }
}

}  // namespace gradsum
