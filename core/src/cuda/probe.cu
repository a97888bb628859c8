#include "core/src/cuda/calls.h"

namespace gradsum::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, do_nothing);
}

}  // namespace gradsum::cuda
