gradsum_library(core
  src/convert.cc
  src/dtype.cc
  src/ids.cc
  src/indexed_slices.cc
  src/layout.cc
  src/memory.cc
  src/shape.cc
  src/tensor.cc
  src/thread_pool.cc)
target_link_libraries(gradsum_core PRIVATE Threads::Threads)
