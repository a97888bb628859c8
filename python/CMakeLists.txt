gradsum_require(python3-dev Python 3.10 COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(gradsum_python NB_SUPPRESS_WARNINGS NOMINSIZE
  src/arrays.cc src/gpu_bags.cc src/held_gradient.cc src/jobs.cc src/kernels.cc src/layers.cc
  src/module.cc src/reader.cc src/torch.cc src/worker.cc)
gradsum_target(gradsum_python)
target_compile_definitions(gradsum_python PRIVATE GRADSUM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradsum_python PRIVATE gradsum::worker)
# The static libraries' symbols, the CUDA runtime's among them, must not meet PyTorch's.
target_link_options(gradsum_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(gradsum_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/gradsum)

# With these links, the folder above `package` on PYTHONPATH gives the whole package.
function(gradsum_link_package package)
  set(source ${PROJECT_SOURCE_DIR}/python/gradsum)
  file(GLOB entries CONFIGURE_DEPENDS ${source}/*.py ${source}/*.pyi ${source}/torch)
  file(MAKE_DIRECTORY ${package})
  foreach(entry IN LISTS entries)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
endfunction()

if(SKBUILD)
  # Libraries from outside the system's folders are found where they were at build time.
  set(programs gradsum-checkpoint gradsum-server)
  set_target_properties(gradsum_python ${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  install(TARGETS gradsum_python DESTINATION gradsum COMPONENT python)
else()
  gradsum_link_package(${CMAKE_CURRENT_BINARY_DIR}/gradsum)
endif()

if(GRADSUM_BUILD_TESTS)
  add_subdirectory(tests)
endif()
