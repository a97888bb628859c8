#pragma once

#include <cublas_v2.h>

#include <string>

#include "core/src/cuda/calls.h"

namespace gradsum::cuda {

struct Cublas {
  Library library{("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str()};
  GRADSUM_IMPORT(cublasCreate_v2);
  GRADSUM_IMPORT(cublasGemmStridedBatchedEx_64);
  GRADSUM_IMPORT(cublasGetStatusString);
  GRADSUM_IMPORT(cublasSetMathMode);
  GRADSUM_IMPORT(cublasSetStream_v2);
  GRADSUM_IMPORT(cublasSetWorkspace_v2);
};

}  // namespace gradsum::cuda
