#include "worker/tape/src/pointwise.h"

#include <initializer_list>

#include "core/src/dtypes.h"
#include "core/src/parallel.h"
#include "kernels/src/results.h"
#include "worker/tape/src/rules.h"

namespace gradsum::pointwise {
namespace {

Tensor map(const Rule& rule, std::initializer_list<Tensor> given, ThreadPool* pool) {
  const Tensor& first = *given.begin();
  const DType wide = sum_dtype(first.dtype());
  Inputs inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = i < given.size() ? given.begin()[i].astype(wide).contiguous() : inputs[0];
  }
  const Tensor out = new_result(first.shape(), wide, first.device());
  if (first.device().is_cuda()) {
    map_on_gpu(rule, inputs, out);
  } else {
    with_map(rule, inputs, out, [&](auto each) {
      parallel_for(pool, static_cast<std::size_t>(out.size()), grain_for(element_bytes(wide)),
                   [each](std::size_t begin, std::size_t end) {
                     for (std::size_t i = begin; i < end; ++i) each(static_cast<std::int64_t>(i));
                   });
    });
  }
  return out.astype(first.dtype());
}

}  // namespace

Tensor relu(const Tensor& input, ThreadPool* pool) { return map(Relu(), {input}, pool); }

Tensor relu_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool) {
  return map(ReluBackward(), {gradient, result}, pool);
}

Tensor sigmoid(const Tensor& input, ThreadPool* pool) { return map(Sigmoid(), {input}, pool); }

Tensor sigmoid_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool) {
  return map(SigmoidBackward(), {gradient, result}, pool);
}

Tensor logistic_loss(const Tensor& scores, const Tensor& targets, ThreadPool* pool) {
  return map(LogisticLoss(), {scores, targets}, pool);
}

Tensor logistic_by_score(const Tensor& gradient, const Tensor& scores, const Tensor& targets,
                         ThreadPool* pool) {
  return map(LogisticByScore(), {gradient, scores, targets}, pool);
}

Tensor logistic_by_target(const Tensor& gradient, const Tensor& scores, ThreadPool* pool) {
  return map(LogisticByTarget(), {gradient, scores}, pool);
}

}  // namespace gradsum::pointwise
