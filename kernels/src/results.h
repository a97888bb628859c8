#pragma once

#include <gradsum/core/tensor.h>

namespace gradsum {

/// Like Tensor::empty, but it reuses the memory of this thread's earlier results once they are
/// gone: the system clears fresh pages more slowly than a kernel fills them.
Tensor new_result(const Shape& shape, DType dtype, const Device& device = {});

}  // namespace gradsum
