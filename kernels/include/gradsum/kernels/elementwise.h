#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/kernels/options.h>

// Operands have one dtype and broadcast against each other as in NumPy. Views are read in place.

namespace gradsum {

/// The shape of a + b. A size may be Shape::unknown, and stays so only if the other operand does
/// not settle it. Throws Error, naming both shapes, if no sizes could make them fit.
Shape broadcast_shape(const Shape& a, const Shape& b);

Tensor add(const Tensor& a, const Tensor& b, const KernelOptions& options = {});
Tensor subtract(const Tensor& a, const Tensor& b, const KernelOptions& options = {});
Tensor multiply(const Tensor& a, const Tensor& b, const KernelOptions& options = {});
Tensor divide(const Tensor& a, const Tensor& b, const KernelOptions& options = {});

/// The gradients of the operands, given that of the result. Complex gradients follow PyTorch: the
/// derivative is conjugated.
Gradients add_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                       const BackwardOptions& options = {});
Gradients subtract_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                            const BackwardOptions& options = {});
Gradients multiply_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                            const BackwardOptions& options = {});
Gradients divide_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                          const BackwardOptions& options = {});

}  // namespace gradsum
