gradsum_library(tape
  src/arithmetic.cc
  src/graph.cc
  src/layers.cc
  src/pointwise.cc
  src/shapes.cc
  src/tape.cc)
target_link_libraries(gradsum_tape PUBLIC gradsum::worker)
gradsum_gpu_sources(gradsum_tape KERNELS src/gpu/pointwise.cu ABSENT src/cuda/absent.cc)
