cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES CXX)

find_package(gradsum 99 QUIET)
if(gradsum_FOUND)
  message(FATAL_ERROR "gradsum ${gradsum_VERSION} was taken for version 99")
endif()
find_package(gradsum 0.1 REQUIRED)

add_executable(example example.cc)
target_link_libraries(example PRIVATE gradsum::gradsum)
target_compile_options(example PRIVATE -Wall -Wextra -Werror)

# Plug-ins and Python modules need the static libraries to be position independent.
add_library(plugin SHARED example.cc)
target_link_libraries(plugin PRIVATE gradsum::gradsum)
