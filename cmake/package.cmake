# The files that find_package(gradsum) reads. Libraries join the package in gradsum_library().

include(CMakePackageConfigHelpers)

gradsum_install(gradsum)

set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/gradsum)
set(generated ${PROJECT_BINARY_DIR}/package)
set(fmt_versions 9)
if(fmt_VERSION MATCHES "^[0-9]+")
  math(EXPR next "${CMAKE_MATCH_0} + 1")
  set(fmt_versions "${CMAKE_MATCH_0}...<${next}")
endif()
configure_file(cmake/gradsum-config.cmake.in ${generated}/gradsum-config.cmake @ONLY)
configure_file(cmake/liburing.cmake ${generated}/liburing.cmake COPYONLY)
configure_file(cmake/onednn.cmake ${generated}/onednn.cmake COPYONLY)
# Before 1.0, a minor version may change the interface.
write_basic_package_version_file(${generated}/gradsum-config-version.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${generated}/ DESTINATION ${destination})
install(EXPORT gradsum-targets NAMESPACE gradsum:: DESTINATION ${destination})
