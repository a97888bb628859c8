file(GLOB sources CONFIGURE_DEPENDS src/*/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/(mpi|gpu|cuda)/[^/]*$")
gradsum_library(ps ${sources})
gradsum_gpu_sources(gradsum_ps
  KERNELS src/gpu/cells.cu src/gpu/row_kernels.cu src/gpu/slots.cu src/gpu/snapshot.cc
          src/gpu/storage.cc
  ABSENT src/cuda/absent.cc)
target_link_libraries(gradsum_ps PUBLIC gradsum::kernels PRIVATE Threads::Threads)
# Both are only headers, so a program that links gradsum needs neither.
target_include_directories(gradsum_ps SYSTEM PRIVATE ${GRADSUM_XXHASH_INCLUDE_DIR}
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(gradsum_ps PRIVATE OpenSSL::SSL gradsum::uring $<BUILD_INTERFACE:Boost::headers>)

if(GRADSUM_WITH_MPI)
  target_sources(gradsum_ps PRIVATE src/mpi/mpi_requests.cc src/mpi/mpi_transport.cc)
  if(GRADSUM_LOAD_MPI)
    target_sources(gradsum_ps PRIVATE src/mpi/mpi_loaded.cc)
  else()
    target_sources(gradsum_ps PRIVATE src/mpi/mpi_linked.cc)
  endif()
  gradsum_use_mpi(gradsum_ps)
endif()

if(GRADSUM_BUILD_PROGRAMS)
  foreach(tool checkpoint server)
    gradsum_program(gradsum-${tool} tools/${tool}.cc)
    gradsum_argument_parser(tools/${tool}.cc)
    target_link_libraries(gradsum-${tool} PRIVATE gradsum::ps CLI11::CLI11)
    install(TARGETS gradsum-${tool} RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
  endforeach()
  if(GRADSUM_WITH_PROMETHEUS)
    target_sources(gradsum-server PRIVATE tools/metrics.cc)
    target_link_libraries(gradsum-server PRIVATE prometheus-cpp::pull)
  else()
    target_sources(gradsum-server PRIVATE tools/metrics_absent.cc)
  endif()
endif()
