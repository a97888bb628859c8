gradsum_test(dot
  SOURCES dot_test.cc pooled_test.cc support.cc threads_test.cc ../support.cc
  LIBRARIES gradsum::kernels hwy::hwy ${CMAKE_DL_LIBS})
# The tests go through the same instruction sets that the library was compiled for.
target_compile_definitions(gradsum_dot_test PRIVATE
  $<TARGET_PROPERTY:gradsum_kernels,COMPILE_DEFINITIONS>)
