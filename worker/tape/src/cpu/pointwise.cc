#include "worker/tape/src/pointwise.h"

#include <cmath>

#include "core/src/dtypes.h"
#include "core/src/parallel.h"
#include "kernels/src/results.h"

namespace gradsum::pointwise {
namespace {

template <class T, class Function, class... Inputs>
Tensor map_packed(ThreadPool* pool, Function function, const Shape& shape,
                  const Inputs&... inputs) {
  Tensor result = new_result(shape, dtype_of<T>());
  const auto loop = [&](T* out, const auto*... in) {
    parallel_for(pool, static_cast<std::size_t>(result.size()), grain_for(sizeof(T)),
                 [=](std::size_t begin, std::size_t end) {
                   for (std::size_t i = begin; i < end; ++i) out[i] = function(in[i]...);
                 });
  };
  loop(result.data<T>(), inputs.template data<const T>()...);
  return result;
}

/// function(first[i], rest[i]...) for every element.
template <class Function, class... Rest>
Tensor map(ThreadPool* pool, Function function, const Tensor& first, const Rest&... rest) {
  const DType wide = sum_dtype(first.dtype());
  const auto run = [&](const auto&... inputs) {
    return wide == DType::float64 ? map_packed<double>(pool, function, first.shape(), inputs...)
                                  : map_packed<float>(pool, function, first.shape(), inputs...);
  };
  return run(first.astype(wide).contiguous(), rest.astype(wide).contiguous()...)
      .astype(first.dtype());
}

/// exp only sees arguments up to 0, so it cannot overflow.
template <class T>
T logistic(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

}  // namespace

Tensor relu(const Tensor& input, ThreadPool* pool) {
  // In this order a NaN goes through.
  return map(
      pool, [](auto x) { return x < 0 ? 0 : x; }, input);
}

Tensor relu_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool) {
  return map(
      pool, [](auto g, auto y) { return y <= 0 ? 0 : g; }, gradient, result);
}

Tensor sigmoid(const Tensor& input, ThreadPool* pool) {
  return map(
      pool, [](auto x) { return logistic(x); }, input);
}

Tensor sigmoid_backward(const Tensor& gradient, const Tensor& result, ThreadPool* pool) {
  return map(
      pool, [](auto g, auto y) { return g * y * (1 - y); }, gradient, result);
}

Tensor logistic_loss(const Tensor& scores, const Tensor& targets, ThreadPool* pool) {
  const auto loss = [](auto s, auto t) {
    return (s < 0 ? -t : 1 - t) * s + std::log1p(std::exp(-std::abs(s)));
  };
  return map(pool, loss, scores, targets);
}

Tensor logistic_by_score(const Tensor& gradient, const Tensor& scores, const Tensor& targets,
                         ThreadPool* pool) {
  const auto slope = [](auto g, auto s, auto t) { return g * (logistic(s) - t); };
  return map(pool, slope, gradient, scores, targets);
}

Tensor logistic_by_target(const Tensor& gradient, const Tensor& scores, ThreadPool* pool) {
  return map(
      pool, [](auto g, auto s) { return -g * s; }, gradient, scores);
}

}  // namespace gradsum::pointwise
