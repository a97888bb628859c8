gradsum_test(core
  SOURCES
    convert_test.cc
    half_test.cc
    indexed_slices_test.cc
    memory_test.cc
    shape_test.cc
    tensor_test.cc
    thread_pool_test.cc
    view_test.cc
  LIBRARIES gradsum::core)
