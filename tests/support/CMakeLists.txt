add_library(gradsum_test_support STATIC child.cc process.cc)
gradsum_target(gradsum_test_support)
target_compile_definitions(gradsum_test_support PRIVATE GRADSUM_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_library(gradsum_test_main OBJECT main.cc)
gradsum_target(gradsum_test_main)
target_link_libraries(gradsum_test_main PRIVATE GTest::gmock)
