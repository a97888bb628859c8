#pragma once

#include <gradsum/core/tensor.h>

namespace gradsum {

/// Copies between strided tensors of one shape that do not overlap, converting the dtype.
void convert(const Tensor& source, const Tensor& destination);

}  // namespace gradsum
