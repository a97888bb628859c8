gradsum_test(worker SOURCES table_test.cc LIBRARIES gradsum::gradsum)

if(GRADSUM_WITH_MPI)
  gradsum_test(job
    SOURCES collectives_test.cc failure_test.cc job_test.cc model_test.cc ranks.cc resource_test.cc
    LIBRARIES gradsum::gradsum gradsum_test_support MPI::MPI_CXX)
endif()
