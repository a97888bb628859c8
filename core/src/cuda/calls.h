#pragma once

#include <cuda_runtime_api.h>
#include <gradsum/core/device.h>

namespace gradsum::cuda {

/// Throws Error with CUDA's text unless `status` is cudaSuccess.
void check(cudaError_t status, const char* function);

/// Whether the current GPU can run this build's kernels, which are all compiled for the same cards.
cudaError_t probe_kernels();

inline cudaStream_t stream_of(const Device& device) {
  return static_cast<cudaStream_t>(device.stream());
}

/// Makes a GPU the calling thread's current one, and then gives the caller back its own.
class Current {
 public:
  explicit Current(int index);
  ~Current();
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  int index_;
  int previous_;
};

/// cuBLAS and NCCL take hundreds of megabytes, so they are loaded on first use, and a program that
/// never asks for a GPU runs where they are not installed.
class Library {
 public:
  /// These throw Error with the loader's text.
  explicit Library(const char* file);
  void* find(const char* symbol) const;

 private:
  void* handle_;
};

/// A member that points to the function of the same name in `library`.
#define GRADSUM_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(#name))

}  // namespace gradsum::cuda
