# Defines gradsum::onednn if oneDNN is found. The build and the installed package both read this.
# oneDNN's own package is passed over, because Debian's wants OpenCL's development files.

find_path(GRADSUM_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(GRADSUM_DNNL_LIBRARY dnnl)
find_package(OpenMP QUIET COMPONENTS CXX)
string(CONCAT gradsum_onednn_missing
  "gradsum needs oneDNN (libdnnl-dev) and OpenMP, unless it is built with -DGRADSUM_WITH_DNNL=OFF. "
  "Headers: ${GRADSUM_DNNL_INCLUDE_DIR}; library: ${GRADSUM_DNNL_LIBRARY}; "
  "OpenMP: ${OpenMP_CXX_FOUND}")

if(GRADSUM_DNNL_INCLUDE_DIR AND GRADSUM_DNNL_LIBRARY AND OpenMP_CXX_FOUND
   AND NOT TARGET gradsum::onednn)
  add_library(gradsum::onednn UNKNOWN IMPORTED)
  # gradsum only calls OpenMP's run time, so nothing is compiled with its flags.
  set_target_properties(gradsum::onednn PROPERTIES
    IMPORTED_LOCATION "${GRADSUM_DNNL_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${GRADSUM_DNNL_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES "${OpenMP_CXX_LIBRARIES}")
endif()
