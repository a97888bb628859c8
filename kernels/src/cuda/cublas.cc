#include "kernels/src/cuda/cublas.h"

#include <array>
#include <map>
#include <mutex>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "kernels/src/gpu/library.h"

namespace gradsum::gpu {
namespace {

/// What the cuBLAS manual recommends for an H100.
constexpr std::int64_t workspace_bytes = std::int64_t{32} << 20;

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return CUDA_R_16F;
    case DType::bfloat16:
      return CUDA_R_16BF;
    case DType::float32:
      return CUDA_R_32F;
    case DType::float64:
      return CUDA_R_64F;
    case DType::complex64:
      return CUDA_C_32F;
    default:
      return CUDA_C_64F;
  }
}

cublasOperation_t operation(Gemm::Op op) {
  if (op == Gemm::Op::none) return CUBLAS_OP_N;
  return op == Gemm::Op::transpose ? CUBLAS_OP_T : CUBLAS_OP_C;
}

class Blas {
 public:
  void run(const Gemm& gemm, const Device& device) {
    const cuda::Current current(device.index());
    // With a workspace of its own, a product has the same bits whatever other streams are doing.
    const Tensor workspace = Tensor::empty({workspace_bytes / 8}, DType::int64, device);
    const std::lock_guard lock(mutex_);
    cublasHandle_t handle = handle_for(device.index());
    check(api_.cublasSetStream_v2(handle, cuda::stream_of(device)), "cublasSetStream");
    check(api_.cublasSetWorkspace_v2(handle, workspace.address(), workspace_bytes),
          "cublasSetWorkspace");

    // Real or complex, as the dtype asks: 1, and then 0.
    alignas(16) static constexpr std::array<float, 4> singles = {1, 0, 0, 0};
    alignas(16) static constexpr std::array<double, 4> doubles = {1, 0, 0, 0};
    const bool is_double = real_dtype(gemm.dtype) == DType::float64;
    const auto scalar = [&](bool one) -> const void* {
      if (is_double) return doubles.data() + (one ? 0 : 2);
      return singles.data() + (one ? 0 : 2);
    };
    const cudaDataType type = data_type(gemm.dtype);
    const auto& [dtype, batch, m, n, k, a, b, c, accumulate] = gemm;
    check(api_.cublasGemmStridedBatchedEx_64(
              handle, operation(a.op), operation(b.op), m, n, k, scalar(true), a.first, type,
              a.leading, a.batch_stride, b.first, type, b.leading, b.batch_stride,
              scalar(accumulate), c.first, type, c.leading, c.batch_stride, batch,
              is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  }

 private:
  void check(cublasStatus_t status, const char* function) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("cuda: {}: {}", function, api_.cublasGetStatusString(status));
  }

  cublasHandle_t handle_for(int index) {
    if (const auto found = handles_.find(index); found != handles_.end()) return found->second;
    cublasHandle_t handle = nullptr;
    check(api_.cublasCreate_v2(&handle), "cublasCreate");
    // Otherwise a split sum of 16-bit products may be joined in 16 bits.
    check(api_.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
          "cublasSetMathMode");
    return handles_[index] = handle;
  }

  cuda::Cublas api_;
  std::mutex mutex_;
  std::map<int, cublasHandle_t> handles_;
};

}  // namespace

void gemm(const Gemm& gemm, const Device& device) {
  // Never destroyed, because CUDA may have shut down before static objects are.
  static auto& blas = *new Blas;
  blas.run(gemm, device);
}

}  // namespace gradsum::gpu
