#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/kernels/options.h>

namespace gradsum {

/// The shape of dot(a, b). A size may be Shape::unknown. Throws Error, naming both shapes, if no
/// sizes could make them fit.
Shape dot_shape(const Shape& a, const Shape& b);

/// numpy.dot of two tensors of one dtype: a product with a scalar, or else a sum over the last axis
/// of `a` and the second to last, or only, axis of `b`.
Tensor dot(const Tensor& a, const Tensor& b, const KernelOptions& options = {});

/// The gradients of the operands, given that of the result, by the rules of multiply_backward.
OperandGradients dot_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                              const BackwardOptions& options = {});

}  // namespace gradsum
