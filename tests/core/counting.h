#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <numeric>
#include <vector>

namespace gradsum::test {

/// An int32 tensor of 0, 1, 2, ... in row-major order, so that a value tells where it came from.
inline Tensor counting(const Shape& shape) {
  std::vector<std::int32_t> values(shape.elements());
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from(values, shape);
}

inline std::vector<std::int32_t> ints(const Tensor& tensor) {
  return tensor.to_vector<std::int32_t>();
}

}  // namespace gradsum::test
