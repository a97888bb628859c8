#include <gradsum/kernels/sparse.h>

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
    *distinct = Array::of(result.ids());
    *sums = Array::of(result.values());
  });
}

const char* run_oneside_add(ThreadPool* pool, const Array* ids, const Array* values,
                            const Array* dense) {
  return guarded([&] { oneside_add({ids->tensor(), values->tensor()}, dense->tensor(), pool); });
}
}
}  // namespace gradsum::bench
