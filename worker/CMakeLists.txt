file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER sources EXCLUDE REGEX "/(cuda/[^/]*|[^/]*mpi[^/]*|exit_plan.cc)$")
gradsum_library(worker ${sources})
target_link_libraries(gradsum_worker PUBLIC gradsum::ps)

if(GRADSUM_WITH_MPI)
  target_sources(gradsum_worker
    PRIVATE src/launch/mpi.cc src/launch/exit_plan.cc
            src/collectives/mpi_communicator.cc)
  gradsum_use_mpi(gradsum_worker)
else()
  target_sources(gradsum_worker PRIVATE src/launch/no_mpi.cc)
endif()

if(GRADSUM_WITH_CUDA AND GRADSUM_WITH_NCCL)
  gradsum_gpu_sources(gradsum_worker CUDA src/cuda/nccl_communicator.cc)
  target_include_directories(gradsum_worker_cuda SYSTEM PRIVATE ${GRADSUM_NCCL_INCLUDE_DIR})
else()
  target_sources(gradsum_worker PRIVATE src/cuda/absent.cc)
endif()

add_subdirectory(tape)

add_library(gradsum INTERFACE)
add_library(gradsum::gradsum ALIAS gradsum)
target_link_libraries(gradsum INTERFACE gradsum::worker gradsum::tape)
