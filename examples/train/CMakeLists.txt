find_package(CLI11 2 CONFIG REQUIRED)
find_path(GRADSUM_CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(GRADSUM_CSV_LIBRARY csv REQUIRED)
find_package(ZLIB REQUIRED)
find_path(GRADSUM_ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(GRADSUM_ZSTD_LIBRARY zstd REQUIRED)

# From bytes to batches.
add_library(gradsum_train_data STATIC
  data/codes.cc
  data/columns.cc
  data/csv_layout.cc
  data/dataset.cc
  data/example_cache.cc
  data/feeder.cc
  data/file.cc
  data/head.cc
  data/inputs.cc
  data/labels.cc
  data/layout.cc
  data/libsvm_parser.cc
  data/notation.cc
  data/number.cc
  data/numeric.cc
  data/planted.cc
  data/problem.cc
  data/ratings_layout.cc
  data/records.cc
  data/row.cc
  data/source.cc
  data/splitter.cc
  data/stream.cc
  data/table_parser.cc
  data/table_top.cc
  data/text.cc
  data/unpack.cc
  data/window.cc)
gradsum_target(gradsum_train_data)
target_include_directories(gradsum_train_data SYSTEM
  PUBLIC ${GRADSUM_XXHASH_INCLUDE_DIR}
  PRIVATE ${GRADSUM_CSV_INCLUDE_DIR} ${GRADSUM_ZSTD_INCLUDE_DIR})
target_link_libraries(gradsum_train_data PUBLIC gradsum::gradsum
  PRIVATE ${GRADSUM_CSV_LIBRARY} ZLIB::ZLIB ${GRADSUM_ZSTD_LIBRARY})

add_library(gradsum_train STATIC
  bags.cc
  checkpoints.cc
  deepfm.cc
  epochs.cc
  export.cc
  export_folder.cc
  fm.cc
  folds.cc
  gpu_fm.cc
  metrics.cc
  names.cc
  plan.cc
  predictions.cc
  progress.cc
  ranker.cc
  ranking.cc
  saved_job.cc
  search.cc
  settings.cc
  trainer.cc
  trials.cc
  upgrade.cc)
gradsum_target(gradsum_train)
target_link_libraries(gradsum_train PUBLIC gradsum_train_data
  PRIVATE nlohmann_json::nlohmann_json)

# Apart from the program, so that the tests can link it to their GPU emulator too.
add_library(gradsum_train_main OBJECT main.cc options.cc report.cc)
gradsum_target(gradsum_train_main)
gradsum_argument_parser(options.cc)
target_link_libraries(gradsum_train_main
  PRIVATE gradsum_train CLI11::CLI11 nlohmann_json::nlohmann_json)

gradsum_program(gradsum-train $<TARGET_OBJECTS:gradsum_train_main>)
target_link_libraries(gradsum-train PRIVATE gradsum_train)
install(TARGETS gradsum-train RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
