#include "core/src/gpu/runtime.h"
#include "worker/tape/src/rules.h"

namespace gradsum::pointwise {

void map_on_gpu(const Rule& /*rule*/, const Inputs& /*inputs*/, const Tensor& /*out*/) {
  gpu::fail_without_cuda();
}

}  // namespace gradsum::pointwise
