gradsum_test(kernels
  SOURCES add_n_test.cc broadcasting.cc elementwise_backward_test.cc elementwise_test.cc
    grouping_test.cc optimizer_test.cc rows_test.cc sparse_arithmetic_test.cc sparse_test.cc support.cc
  LIBRARIES gradsum::kernels hwy::hwy)
# The tests go through the same instruction sets that the library was compiled for.
target_compile_definitions(gradsum_kernels_test PRIVATE
  $<TARGET_PROPERTY:gradsum_kernels,COMPILE_DEFINITIONS>)

add_subdirectory(dot)
