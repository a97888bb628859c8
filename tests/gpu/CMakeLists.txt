# Linked ahead of the libraries, it takes the place of their cuda/ folders.
get_property(kernels GLOBAL PROPERTY GRADSUM_GPU_KERNELS)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(gradsum_emulator OBJECT emulator/library.cc emulator/runtime.cc ${kernels})
gradsum_target(gradsum_emulator)
# clang-tidy reports on a .cu file only if it is compiled by itself.
set_target_properties(gradsum_emulator PROPERTIES UNITY_BUILD OFF)
target_include_directories(gradsum_emulator PRIVATE emulator)
target_compile_options(gradsum_emulator PRIVATE -fno-strict-aliasing)
target_link_libraries(gradsum_emulator PRIVATE gradsum::gradsum)

# The same tests run on the emulator and, where there is one, on a GPU.
add_library(gradsum_gpu_cases OBJECT
  dense_test.cc layers_test.cc random_job.cc sparse_test.cc support.cc table_test.cc worker_test.cc
  ../../python/src/gpu_bags.cc ../../python/src/held_gradient.cc ../../python/src/layers.cc)
gradsum_target(gradsum_gpu_cases)
target_link_libraries(gradsum_gpu_cases PUBLIC gradsum::gradsum GTest::gmock)

gradsum_test(gpu LIBRARIES gradsum_gpu_cases)
gradsum_test(no_gpu SOURCES device_test.cc LIBRARIES gradsum::gradsum)
if(GRADSUM_WITH_CUDA AND GRADSUM_WITH_NCCL)
  target_sources(gradsum_gpu_test PRIVATE libraries_test.cc)
  target_sources(gradsum_no_gpu_test PRIVATE loading_test.cc)
  foreach(test gpu no_gpu)
    target_include_directories(gradsum_${test}_test SYSTEM PRIVATE ${GRADSUM_NCCL_INCLUDE_DIR})
    target_link_libraries(gradsum_${test}_test PRIVATE CUDA::toolkit)
  endforeach()
endif()

gradsum_test(emulated_gpu SOURCES emulator_test.cc LIBRARIES gradsum_gpu_cases gradsum_emulator)
if(GRADSUM_WITH_MPI)
  foreach(test gpu emulated_gpu)
    target_sources(gradsum_${test}_test PRIVATE $<TARGET_OBJECTS:gradsum_gpu_job_cases>)
    target_link_libraries(gradsum_${test}_test PRIVATE gradsum_test_ranks)
  endforeach()
  add_library(gradsum_gpu_job_cases OBJECT collectives_test.cc table_job_test.cc)
  gradsum_target(gradsum_gpu_job_cases)
  target_link_libraries(gradsum_gpu_job_cases PRIVATE gradsum_test_ranks)
endif()

if(GRADSUM_BUILD_PROGRAMS)
  add_executable(gradsum_emulated_train $<TARGET_OBJECTS:gradsum_train_main>)
  gradsum_target(gradsum_emulated_train)
  target_link_libraries(gradsum_emulated_train PRIVATE gradsum_emulator gradsum_train)
  add_test(NAME emulated_gpu_train
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train.sh $<TARGET_FILE:gradsum_emulated_train>)
  add_test(NAME gpu_train COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train.sh $<TARGET_FILE:gradsum-train>)
  set_tests_properties(gpu_train PROPERTIES SKIP_RETURN_CODE 77)
endif()
