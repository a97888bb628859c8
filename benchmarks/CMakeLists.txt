# Loaded by bridge.py, so that Python can give gradsum and its peers the same inputs.
add_library(gradsum_bridge MODULE bridge_kernels.cc bridge_tcp.cc bridge_worker.cc)
gradsum_target(gradsum_bridge)
target_link_libraries(gradsum_bridge PRIVATE gradsum::gradsum ${CMAKE_DL_LIBS})
if(GRADSUM_WITH_MPI)
  target_sources(gradsum_bridge PRIVATE bridge_mpi.cc)
  target_link_libraries(gradsum_bridge PRIVATE MPI::MPI_CXX)
endif()

# Preloaded only where allocations are counted. It needs glibc.
add_library(gradsum_heap_counter MODULE EXCLUDE_FROM_ALL heap_counter.cc)
gradsum_target(gradsum_heap_counter)

# These measure the figures of docs/tables.md and docs/traffic.md.
gradsum_program(gradsum-id-stream EXCLUDE_FROM_ALL id_stream.cc)
target_link_libraries(gradsum-id-stream PRIVATE gradsum::gradsum)
gradsum_program(gradsum-traffic EXCLUDE_FROM_ALL traffic.cc)
target_link_libraries(gradsum-traffic PRIVATE gradsum::gradsum)

# The peer of spill.py, which needs librocksdb-dev.
add_library(gradsum_rocksdb MODULE EXCLUDE_FROM_ALL bridge_rocksdb.cc)
gradsum_target(gradsum_rocksdb)
target_link_libraries(gradsum_rocksdb PRIVATE gradsum::gradsum rocksdb)
