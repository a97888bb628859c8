#include "kernels/src/cuda/cublas.h"
#include "tests/gpu/support.h"
#include "worker/src/cuda/nccl.h"

namespace gradsum::test {
namespace {

TEST(Loading, FindsEveryFunctionOfCublasAndNcclWithNoGpu) {
  EXPECT_STREQ(cuda::Cublas().cublasGetStatusString(CUBLAS_STATUS_SUCCESS), "success");
  EXPECT_STREQ(cuda::Nccl().ncclGetErrorString(ncclSuccess), "no error");
  EXPECT_THAT(error_of([] { cuda::Library("libmissing.so"); }),
              testing::HasSubstr("libmissing.so"));
}

}  // namespace
}  // namespace gradsum::test
