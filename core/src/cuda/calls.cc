#include "core/src/cuda/calls.h"

#include <cuda.h>
#include <dlfcn.h>

#include "core/src/fail.h"

namespace gradsum::cuda {
namespace {

struct Driver {
  Library library{"libcuda.so.1"};
  GRADSUM_IMPORT(cuCtxGetCurrent);
};

}  // namespace

void check(cudaError_t status, const char* function) {
  if (status == cudaSuccess) return;
  // Takes the error off the thread, so that a later launch is not blamed for it.
  cudaGetLastError();
  fail("cuda: {}: {}", function, cudaGetErrorString(status));
}

Current::Current(int index) : index_(index), previous_(index) {
  // A thread that has not used a GPU reports GPU 0, and going back there would start a context on
  // it.
  static const Driver driver;
  CUcontext context = nullptr;
  if (driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) {
    check(cudaGetDevice(&previous_), "cudaGetDevice");
  }
  check(cudaSetDevice(index), "cudaSetDevice");
}

Current::~Current() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

Library::Library(const char* file) : handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("cuda: {}", dlerror());
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("cuda: {}", dlerror());
  return address;
}

}  // namespace gradsum::cuda
