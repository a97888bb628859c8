gradsum_program(gradsum-checkpoint-peer checkpoint_peer.cc)
target_link_libraries(gradsum-checkpoint-peer PRIVATE gradsum::worker)
set_target_properties(gradsum-checkpoint-peer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set(environment
  PYTHONPATH=set:${PROJECT_BINARY_DIR}/python
  PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin
  PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}
  GRADSUM_WITH_MPI=set:$<BOOL:${GRADSUM_WITH_MPI}>
  GRADSUM_WITH_PROMETHEUS=set:$<BOOL:${GRADSUM_WITH_PROMETHEUS}>
  # On tensors this small, PyTorch's spinning threads only slow the other ranks.
  OMP_NUM_THREADS=set:1
  # Each process that imports PyTorch would compile it again.
  PYTHONDONTWRITEBYTECODE=unset:)
# The longest suite starts first.
set_tests_properties(python PROPERTIES TIMEOUT 1500 COST 1000
  ENVIRONMENT_MODIFICATION "${environment}")

# The package again, with the emulator in place of a GPU, for the tests of tables on one.
set(emulated ${CMAKE_CURRENT_BINARY_DIR}/emulated)
add_library(gradsum_emulated_python MODULE $<TARGET_OBJECTS:gradsum_python>)
target_link_libraries(gradsum_emulated_python
  PRIVATE gradsum_emulator gradsum::gradsum fmt::fmt nanobind-static)
target_link_options(gradsum_emulated_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(gradsum_emulated_python PROPERTIES LINKER_LANGUAGE CXX
  PREFIX "" OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${emulated}/gradsum)
gradsum_link_package(${emulated}/gradsum)
add_test(NAME emulated_gpu_python
  COMMAND ${Python_EXECUTABLE} -m pytest -q --tables-on-gpu
          python/tests/test_gpu_tables.py python/tests/test_posing_cuda.py
          python/tests/test_torch.py
          python/tests/test_torch_collection.py python/tests/test_torch_optimizers.py
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(emulated_gpu_python PROPERTIES TIMEOUT 600
  ENVIRONMENT_MODIFICATION "${environment};PYTHONPATH=set:${emulated}")
