# They link only with Clang, so scripts/fuzz builds them, and other builds just list them for lint.
add_library(gradsum_fuzz_entry OBJECT EXCLUDE_FROM_ALL entry.cc)
gradsum_target(gradsum_fuzz_entry)
target_link_libraries(gradsum_fuzz_entry PUBLIC gradsum::core)

add_library(gradsum_fuzz_jobs STATIC EXCLUDE_FROM_ALL jobs.cc ../checkpoint/memory_files.cc)
gradsum_target(gradsum_fuzz_jobs)
target_link_libraries(gradsum_fuzz_jobs PUBLIC gradsum::ps)

function(gradsum_fuzzer name library)
  gradsum_program(fuzz-${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz-${name} PRIVATE gradsum_fuzz_entry ${library})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

gradsum_fuzzer(parsers gradsum_train_data)
gradsum_fuzzer(checkpoint gradsum_fuzz_jobs)
gradsum_fuzzer(wire gradsum_fuzz_jobs)
