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
/// Integers are truncated towards zero. An integer division by zero, or of the lowest integer by
/// -1, throws Error.
Tensor divide(const Tensor& a, const Tensor& b, const KernelOptions& options = {});

/// The gradients of the operands, given that of the result. Complex gradients follow PyTorch: the
/// derivative is conjugated. All inputs are read first, and where the two outs overlap, a's is
/// written before b's. add_backward and subtract_backward read no element of `a` or `b`.
OperandGradients add_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                              const BackwardOptions& options = {});
OperandGradients subtract_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                   const BackwardOptions& options = {});
OperandGradients multiply_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                   const BackwardOptions& options = {});
/// Throws Error for integers, whose quotient has no gradient.
OperandGradients divide_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                 const BackwardOptions& options = {});

/// As add_n of the two: nothing is broadcast, and the sum of two slices is deduplicated.
Tensor add(const Tensor& a, const IndexedSlices& b, const KernelOptions& options = {});
Tensor add(const IndexedSlices& a, const Tensor& b, const KernelOptions& options = {});
IndexedSlices add(const IndexedSlices& a, const IndexedSlices& b, ThreadPool* pool = nullptr);

/// Each row times `scalar`, which has one element of the rows' dtype. The ids are shared, not
/// deduplicated.
IndexedSlices multiply(const IndexedSlices& slices, const Tensor& scalar,
                       ThreadPool* pool = nullptr);

/// `slices` deduplicated and then, if their Euclidean norm is above `max_norm`, scaled down to it.
/// Throws Error for integers, and if a deduplicated value is NaN or infinite.
IndexedSlices clip_by_norm(const IndexedSlices& slices, double max_norm,
                           ThreadPool* pool = nullptr);

}  // namespace gradsum
