find_package(nlohmann_json 3 CONFIG REQUIRED)

gradsum_test(train
  SOURCES columns_test.cc deepfm_test.cc files_test.cc fm_test.cc metrics_test.cc numbers_test.cc
    progress_test.cc readers_test.cc stream_test.cc
  LIBRARIES gradsum_train)

gradsum_test(train_command
  SOURCES command_test.cc resume_test.cc
  LIBRARIES gradsum_train gradsum_test_support nlohmann_json::nlohmann_json)
add_dependencies(gradsum_train_command_test gradsum-train)
target_compile_definitions(gradsum_train_command_test PRIVATE
  GRADSUM_TRAIN_TESTS="${CMAKE_CURRENT_SOURCE_DIR}"
  GRADSUM_TRAIN="$<TARGET_FILE:gradsum-train>"
  $<$<BOOL:${GRADSUM_WITH_MPI}>:GRADSUM_WITH_MPI>)

add_test(NAME train_connect COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/connect.sh
  $<TARGET_FILE:gradsum-train> $<TARGET_FILE:gradsum-server>)
set_tests_properties(train_connect PROPERTIES TIMEOUT ${timeout_s})
