find_package(CLI11 2 CONFIG REQUIRED)
find_path(GRADSUM_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(GRADSUM_CSV_LIBRARY csv REQUIRED)

# From bytes to batches. It needs no job, so tests can drive it directly.
add_library(gradsum_train_data STATIC
  data/dataset.cc
  data/example_cache.cc
  data/head.cc
  data/labels.cc
  data/layout.cc
  data/libsvm_parser.cc
  data/notation.cc
  data/number.cc
  data/numeric.cc
  data/planted.cc
  data/problem.cc
  data/records.cc
  data/row.cc
  data/sample.cc
  data/source.cc
  data/splitter.cc
  data/stream.cc
  data/table_parser.cc
  data/text.cc)
gradsum_target(gradsum_train_data)
target_include_directories(gradsum_train_data SYSTEM
  PUBLIC ${GRADSUM_XXHASH_INCLUDE_DIR}
  PRIVATE ${GRADSUM_CSV_INCLUDE_DIR})
target_link_libraries(gradsum_train_data PUBLIC gradsum::core PRIVATE ${GRADSUM_CSV_LIBRARY})

add_library(gradsum_train STATIC
  bags.cc
  checkpoints.cc
  deepfm.cc
  fm.cc
  gpu_fm.cc
  metrics.cc
  plan.cc
  predictions.cc
  progress.cc
  saved_job.cc
  settings.cc
  trainer.cc)
gradsum_target(gradsum_train)
target_link_libraries(gradsum_train PUBLIC gradsum_train_data gradsum::gradsum
  PRIVATE nlohmann_json::nlohmann_json)

# Apart from the program, so that the tests can link it to their GPU emulator too.
add_library(gradsum_train_main OBJECT main.cc options.cc report.cc)
gradsum_target(gradsum_train_main)
target_link_libraries(gradsum_train_main
  PRIVATE gradsum_train CLI11::CLI11 nlohmann_json::nlohmann_json)

gradsum_program(gradsum-train $<TARGET_OBJECTS:gradsum_train_main>)
target_link_libraries(gradsum-train PRIVATE gradsum_train)
install(TARGETS gradsum-train RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
