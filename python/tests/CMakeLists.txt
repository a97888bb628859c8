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
