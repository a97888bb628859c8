#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>

// The kernels that only the tape needs. A call's tensors have one shape and one real float dtype,
// and any strides. 16-bit floats are computed in float32 and rounded once.

namespace gradsum::pointwise {

Tensor relu(const Tensor& input, ThreadPool* pool);
Tensor relu_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool);

Tensor sigmoid(const Tensor& input, ThreadPool* pool);
Tensor sigmoid_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool);

Tensor logistic_loss(const Tensor& scores, const Tensor& targets, ThreadPool* pool);
Tensor logistic_by_score(const Tensor& gradient, const Tensor& scores, const Tensor& targets,
                         ThreadPool* pool);
Tensor logistic_by_target(const Tensor& gradient, const Tensor& scores, ThreadPool* pool);

}  // namespace gradsum::pointwise
