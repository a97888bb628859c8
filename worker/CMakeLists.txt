gradsum_library(worker
  src/cache/cached_rows.cc
  src/cache/frequencies.cc
  src/cache/held_gradients.cc
  src/cache/hot_set.cc
  src/checkpoint.cc
  src/checkpoint_leader.cc
  src/collectives/dense.cc
  src/collectives/device_links.cc
  src/collectives/group.cc
  src/collectives/reduce.cc
  src/collectives/sparse.cc
  src/future.cc
  src/job.cc
  src/joint_pull.cc
  src/launch/advice.cc
  src/launch/greeting.cc
  src/launch/launcher.cc
  src/launch/mesh.cc
  src/launch/participant.cc
  src/collectives/tcp_communicator.cc
  src/launch/standalone.cc
  src/launch/tcp_ranks.cc
  src/lookup.cc
  src/parameter.cc
  src/replicated_parameter.cc
  src/row_list.cc
  src/run.cc
  src/step_gradient.cc
  src/table.cc
  src/table_assign.cc
  src/table_pull.cc
  src/table_state.cc
  src/variable.cc
  src/worker.cc)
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
