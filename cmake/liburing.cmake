# Defines gradsum::uring if liburing is found, which has no CMake package. The build and the
# installed package both read this.

find_path(GRADSUM_URING_INCLUDE_DIR liburing.h)
find_library(GRADSUM_URING_LIBRARY uring)
set(gradsum_uring_missing "gradsum needs liburing 2 (liburing-dev)")

if(GRADSUM_URING_INCLUDE_DIR AND GRADSUM_URING_LIBRARY AND NOT TARGET gradsum::uring)
  add_library(gradsum::uring UNKNOWN IMPORTED)
  set_target_properties(gradsum::uring PROPERTIES
    IMPORTED_LOCATION "${GRADSUM_URING_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${GRADSUM_URING_INCLUDE_DIR}")
endif()
