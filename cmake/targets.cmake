# Settings shared by gradsum's own targets. Nothing here reaches a project that includes gradsum.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(GRADSUM_CCACHE ccache)
  if(GRADSUM_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${GRADSUM_CCACHE})
  endif()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Private headers are included by their path from the root, as "core/src/fail.h".
function(gradsum_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${GRADSUM_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 12)
  # A fused multiply-add that the compiler chose could differ between a loop's body and its tail,
  # and then the thread count would change bits.
  set(options -Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno
    -fno-semantic-interposition)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # One fires on the inactive members of a std::variant that is moved, and the other takes the
    # sources of a unity build for headers.
    list(APPEND options -Wno-maybe-uninitialized -Wno-subobject-linkage)
    if(GRADSUM_SANITIZE STREQUAL "thread")
      # It cannot see Asio's fences, which guard no data of ours.
      list(APPEND options -Wno-tsan)
    endif()
  endif()
  if(GRADSUM_WARNINGS_AS_ERRORS)
    list(APPEND options -Werror)
  endif()
  if(GRADSUM_SANITIZE)
    list(APPEND options -fsanitize=${GRADSUM_SANITIZE} -fno-sanitize-recover=all
         -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${GRADSUM_SANITIZE})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/sanitizer_defaults.cc)
    endif()
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
endfunction()

# For a target that includes ps/src/mpi/mpi_api.h.
function(gradsum_use_mpi target)
  if(GRADSUM_LOAD_MPI)
    target_compile_definitions(${target} PRIVATE GRADSUM_LOAD_MPI)
    target_include_directories(${target} SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  else()
    target_link_libraries(${target} PRIVATE MPI::MPI_CXX)
  endif()
endfunction()

# Makes a target part of the installed package.
function(gradsum_install target)
  if(GRADSUM_INSTALL)
    install(TARGETS ${target} EXPORT gradsum-targets FILE_SET HEADERS)
  endif()
endfunction()

# The library gradsum::<name>. Every header under the folder's include/ is public.
function(gradsum_library name)
  add_library(gradsum_${name} STATIC ${ARGN})
  add_library(gradsum::${name} ALIAS gradsum_${name})
  set_target_properties(gradsum_${name} PROPERTIES EXPORT_NAME ${name})
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS include/*.h)
  target_sources(gradsum_${name} PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${headers})
  gradsum_target(gradsum_${name})
  gradsum_install(gradsum_${name})
endfunction()

# A program in bin/ of the build folder.
function(gradsum_program target)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  gradsum_target(${target})
endfunction()

# A source that parses arguments runs once, and CLI11 takes several times as long to optimise.
function(gradsum_argument_parser source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O0
    SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
