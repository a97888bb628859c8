gradsum_test(worker SOURCES cache_test.cc prefetch_test.cc table_test.cc wire_test.cc
  LIBRARIES gradsum::gradsum)

if(GRADSUM_WITH_MPI)
  add_library(gradsum_test_ranks STATIC ranks.cc)
  gradsum_target(gradsum_test_ranks)
  target_link_libraries(gradsum_test_ranks
    PUBLIC gradsum::gradsum gradsum_test_support GTest::gmock MPI::MPI_CXX)
  gradsum_test(job
    SOURCES checkpoint_test.cc collectives_test.cc consistency_test.cc counters_test.cc
            failure_test.cc job_test.cc model_test.cc resource_test.cc traffic_test.cc
            mpi_transport_test.cc
    LIBRARIES gradsum_test_ranks)
endif()
