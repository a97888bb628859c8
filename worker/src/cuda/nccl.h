#pragma once

#include <nccl.h>

#include "core/src/cuda/calls.h"

namespace gradsum::cuda {

struct Nccl {
  Library library{"libnccl.so.2"};
  GRADSUM_IMPORT(ncclAllReduce);
  GRADSUM_IMPORT(ncclCommAbort);
  GRADSUM_IMPORT(ncclCommDestroy);
  GRADSUM_IMPORT(ncclCommFinalize);
  GRADSUM_IMPORT(ncclCommGetAsyncError);
  GRADSUM_IMPORT(ncclCommInitRankConfig);
  GRADSUM_IMPORT(ncclGetErrorString);
  GRADSUM_IMPORT(ncclGetUniqueId);
  GRADSUM_IMPORT(ncclGetVersion);
  GRADSUM_IMPORT(ncclGroupEnd);
  GRADSUM_IMPORT(ncclGroupStart);
  GRADSUM_IMPORT(ncclRecv);
  GRADSUM_IMPORT(ncclSend);
};

}  // namespace gradsum::cuda
