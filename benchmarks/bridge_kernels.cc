#include <gradsum/gradsum.h>

#include "benchmarks/bridge.h"

namespace gradsum::bench {
extern "C" {

const char* release_array(Array* array) {
  return guarded([&] { delete array->owner; });
}

const char* with_pool(int threads, void (*body)(ThreadPool*)) {
  return guarded([&] {
    ThreadPool pool(threads);
    body(&pool);
  });
}

const char* run_deduplicate(ThreadPool* pool, const Array* ids, const Array* values,
                            std::int32_t rows, Array* distinct, Array* sums) {
  return guarded([&] {
    const IndexedSlices result = deduplicate({ids->tensor(), values->tensor(), rows}, pool);
    if (distinct == nullptr) return;
    *distinct = Array::of(result.ids());
    *sums = Array::of(result.values());
  });
}

const char* run_oneside_add(ThreadPool* pool, const Array* ids, const Array* values,
                            const Array* dense) {
  return guarded([&] { oneside_add({ids->tensor(), values->tensor()}, dense->tensor(), pool); });
}

const char* run_add_n(ThreadPool* pool, const Array* stacked, const Array* out) {
  return guarded([&] {
    const Tensor all = stacked->tensor();
    std::vector<Gradient> inputs;
    for (std::int64_t i = 0; i < all.shape()[0]; ++i) {
      inputs.emplace_back(all.slice(0, i, i + 1).reshape(out->tensor().shape()));
    }
    add_n(inputs, {.out = out->tensor(), .pool = pool});
  });
}

const char* run_add(ThreadPool* pool, const Array* a, const Array* b, const Array* out) {
  return guarded([&] { add(a->tensor(), b->tensor(), {.out = out->tensor(), .pool = pool}); });
}

const char* run_dot(ThreadPool* pool, const Array* a, const Array* b, const Array* out) {
  return guarded([&] { dot(a->tensor(), b->tensor(), {.out = out->tensor(), .pool = pool}); });
}

const char* run_multiply_backward(ThreadPool* pool, const Array* gradient, const Array* a,
                                  const Array* b, Array* of_a, Array* of_b) {
  return guarded([&] {
    const OperandGradients result =
        multiply_backward(gradient->tensor(), a->tensor(), b->tensor(), {.pool = pool});
    *of_a = Array::of(result.a);
    *of_b = Array::of(result.b);
  });
}
}
}  // namespace gradsum::bench
