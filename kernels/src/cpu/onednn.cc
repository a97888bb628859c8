#include "kernels/src/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <array>

#include "core/src/fail.h"

#if DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_SEQ
#error "gradsum can limit only oneDNN's OpenMP threads. Configure with -DGRADSUM_WITH_DNNL=OFF."
#endif

// <omp.h> belongs to one compiler, and tools built on another cannot parse it.
extern "C" {
int omp_get_max_threads();
void omp_set_num_threads(int threads);
}

namespace gradsum::cpu {
namespace {

/// Keeps oneDNN on the calling thread, so that the pool's threads are the only ones: OpenMP's own
/// would spin after each product, on the cores that the next kernel needs. The setting belongs to
/// this thread alone, and gets its old value back.
class NoOpenMpThreads {
 public:
  NoOpenMpThreads() { omp_set_num_threads(1); }
  ~NoOpenMpThreads() { omp_set_num_threads(before_); }
  NoOpenMpThreads(const NoOpenMpThreads&) = delete;
  NoOpenMpThreads& operator=(const NoOpenMpThreads&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace

bool onednn_takes(const MatrixProduct& product) {
  // oneDNN is several times slower for two vectors, or for a vector and a number.
  const std::array sides = {product.rows, product.columns, product.depth};
  return product.dtype == DType::float32 && product.depth > 0 && std::ranges::count(sides, 1) < 2 &&
         blas_layout(product.a, product.rows, product.depth) &&
         blas_layout(product.b, product.depth, product.columns);
}

// dnnl_sgemm is the same call in oneDNN 2 and 3, and has no primitive to create for each shape.
void onednn_multiply(const MatrixProduct& product) {
  const auto layout = [](const Matrices& matrices, std::int64_t rows, std::int64_t columns) {
    return blas_layout(matrices, rows, columns).value_or(BlasLayout{});
  };
  const BlasLayout a = layout(product.a, product.rows, product.depth);
  const BlasLayout b = layout(product.b, product.depth, product.columns);
  const BlasLayout out = layout(product.out, product.rows, product.columns);
  const NoOpenMpThreads alone;
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', product.rows, product.columns,
      product.depth, 1, reinterpret_cast<const float*>(product.a.first), a.leading,
      reinterpret_cast<const float*>(product.b.first), b.leading, product.accumulate ? 1 : 0,
      reinterpret_cast<float*>(product.out.first), out.leading);
  if (status != dnnl_success) {
    fail("dot: expected oneDNN to multiply ({}, {}) by ({}, {}), got status {}", product.rows,
         product.depth, product.depth, product.columns, dnnl_status2str(status));
  }
}

}  // namespace gradsum::cpu
