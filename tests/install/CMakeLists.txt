function(gradsum_script_test name)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${ARGN})
  set(environment CMAKE=${CMAKE_COMMAND} CMAKE_GENERATOR=${CMAKE_GENERATOR}
      CXX=${CMAKE_CXX_COMPILER} CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER})
  if(GRADSUM_WITH_MPI)
    list(APPEND environment MPIEXEC=${MPIEXEC_EXECUTABLE})
  else()
    list(APPEND environment MPIEXEC=)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS install ENVIRONMENT "${environment}")
endfunction()

gradsum_script_test(includes)
# These test the packaging, of which a sanitizer has nothing to say.
if(NOT GRADSUM_SANITIZE)
  if(GRADSUM_INSTALL)
    gradsum_script_test(find_package ${PROJECT_BINARY_DIR} $<CONFIG>)
  endif()
  gradsum_script_test(fetch_content -DCMAKE_BUILD_TYPE=$<CONFIG>
    -DGRADSUM_WARNINGS_AS_ERRORS=${GRADSUM_WARNINGS_AS_ERRORS})
endif()

# Never built here: it gives clang-tidy and editors the flags for the example.
add_library(gradsum_install_example OBJECT EXCLUDE_FROM_ALL example.cc)
gradsum_target(gradsum_install_example)
target_link_libraries(gradsum_install_example PRIVATE gradsum)
