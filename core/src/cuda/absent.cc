#include "core/src/fail.h"
#include "core/src/gpu/runtime.h"

namespace gradsum::gpu {

Runtime& runtime() { fail_without_cuda(); }

void fail_without_cuda() {
  fail(
      "cuda: this build has no CUDA; configure with -DGRADSUM_WITH_CUDA=ON where nvcc is "
      "installed");
}

}  // namespace gradsum::gpu
