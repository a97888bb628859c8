gradsum_test(tcp
  SOURCES counting.cc failover_test.cc growth_test.cc guard_test.cc server_test.cc soak_test.cc support.cc
          fork_test.cc launcher_test.cc look_ahead_test.cc peer_test.cc sharing_test.cc
  LIBRARIES gradsum::gradsum gradsum_test_support)
gradsum_test(heap SOURCES heap_test.cc support.cc LIBRARIES gradsum::gradsum gradsum_test_support)
foreach(test gradsum_tcp_test gradsum_heap_test)
  target_compile_definitions(${test} PRIVATE GRADSUM_SERVER="$<TARGET_FILE:gradsum-server>")
  add_dependencies(${test} gradsum-server)
endforeach()
if(GRADSUM_WITH_MPI)
  target_sources(gradsum_tcp_test PRIVATE ranks_test.cc)
  target_link_libraries(gradsum_tcp_test PRIVATE gradsum_test_ranks)
  add_test(NAME train_failover COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/trainer.sh
    ${PROJECT_BINARY_DIR}/bin 2 ranks standalone)
  add_test(NAME train_launch COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/launch.sh
    ${PROJECT_BINARY_DIR}/bin)
  set_tests_properties(train_failover train_launch PROPERTIES TIMEOUT ${timeout_s})
endif()
