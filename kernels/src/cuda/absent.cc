#include "core/src/gpu/runtime.h"
#include "kernels/src/gpu/backend.h"

namespace gradsum::gpu {

const GpuBackend& backend() { fail_without_cuda(); }

}  // namespace gradsum::gpu
