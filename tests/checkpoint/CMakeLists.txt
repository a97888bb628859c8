gradsum_test(checkpoint
  SOURCES background_test.cc editing_test.cc fault_test.cc feed_test.cc files_test.cc
          final_save_test.cc memory_files.cc options_test.cc pruning_test.cc reader_test.cc save_test.cc support.cc
  LIBRARIES gradsum::gradsum gradsum_test_support)
add_dependencies(gradsum_checkpoint_test gradsum-checkpoint)
target_compile_definitions(gradsum_checkpoint_test PRIVATE
  GRADSUM_CHECKPOINT_PROGRAM="$<TARGET_FILE:gradsum-checkpoint>"
  GRADSUM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
