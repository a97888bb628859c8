# Loaded by bridge.py, so that gradsum and its peers take turns in one process.
add_library(gradsum_bridge MODULE bridge_kernels.cc bridge_worker.cc)
gradsum_target(gradsum_bridge)
target_link_libraries(gradsum_bridge PRIVATE gradsum::gradsum)
