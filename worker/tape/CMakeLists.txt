gradsum_library(tape
  src/arithmetic.cc
  src/cpu/pointwise.cc
  src/graph.cc
  src/layers.cc
  src/shapes.cc
  src/tape.cc)
target_link_libraries(gradsum_tape PUBLIC gradsum::worker)
