#include <gradsum/core/shape.h>

#include <algorithm>

#include "core/src/fail.h"

namespace gradsum {

Shape::Shape(std::initializer_list<std::int64_t> sizes)
    : Shape(std::span<const std::int64_t>(sizes.begin(), sizes.size())) {}

Shape::Shape(std::span<const std::int64_t> sizes) : rank_(static_cast<int>(sizes.size())) {
  if (sizes.size() > rank_max) {
    fail("shape: expected at most {} axes, got {}", rank_max, sizes.size());
  }
  std::ranges::copy(sizes, sizes_.begin());
}

std::int64_t Shape::elements() const {
  // Zeros are left out of the product so that the strides of an empty tensor cannot overflow.
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t size : *this) {
    if (size < 0) fail("shape: expected sizes of 0 or more, got {}", to_string(*this));
    empty = empty || size == 0;
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) {
      fail("shape: {} has more than 2^63 elements", to_string(*this));
    }
  }
  return empty ? 0 : product;
}

void Shape::push_back(std::int64_t size) {
  if (rank_ == rank_max) fail("shape: expected at most {} axes, got {}", rank_max, rank_max + 1);
  (*this)[rank_++] = size;
}

std::string to_string(const Shape& shape) {
  std::string text = "(";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(shape[axis]);
  }
  return text + (shape.rank() == 1 ? ",)" : ")");
}

}  // namespace gradsum
