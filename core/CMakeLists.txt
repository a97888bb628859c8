gradsum_library(core
  src/convert.cc
  src/device.cc
  src/dtype.cc
  src/gpu/memory.cc
  src/gpu/readback.cc
  src/gpu/staging.cc
  src/gpu/transfer.cc
  src/ids.cc
  src/indexed_slices.cc
  src/layout.cc
  src/memory.cc
  src/recycling.cc
  src/shape.cc
  src/tensor.cc
  src/thread_pool.cc)
target_link_libraries(gradsum_core PRIVATE Threads::Threads)
gradsum_gpu_sources(gradsum_core
  KERNELS src/gpu/convert.cu
  CUDA src/cuda/calls.cc src/cuda/probe.cu src/cuda/runtime.cc
  ABSENT src/cuda/absent.cc)
