gradsum_library(ps
  src/checkpoint/archivist.cc
  src/checkpoint/checksum.cc
  src/checkpoint/export.cc
  src/checkpoint/file_system.cc
  src/checkpoint/final_draft.cc
  src/checkpoint/folder.cc
  src/checkpoint/lineage.cc
  src/checkpoint/loader.cc
  src/checkpoint/manifest.cc
  src/checkpoint/part.cc
  src/checkpoint/read_cache.cc
  src/checkpoint/receipt.cc
  src/checkpoint/safetensors.cc
  src/checkpoint/saver.cc
  src/checkpoint/verification.cc
  src/client/client.cc
  src/client/wait_monitor.cc
  src/metrics/counter_registry.cc
  src/metrics/meter.cc
  src/metrics/timeline.cc
  src/metrics/timeline_file.cc
  src/node/node.cc
  src/node/peer_links.cc
  src/node/tcp_transport.cc
  src/protocol/codec.cc
  src/protocol/consistency.cc
  src/protocol/declaration.cc
  src/protocol/frame.cc
  src/protocol/narrow.cc
  src/protocol/placement.cc
  src/replication/feed.cc
  src/replication/pairing.cc
  src/replication/replica.cc
  src/replication/router.cc
  src/replication/session.cc
  src/replication/state_machine.cc
  src/replication/succession.cc
  src/shard/coordinator.cc
  src/shard/ending.cc
  src/shard/imager.cc
  src/shard/shard.cc
  src/shard/steps.cc
  src/standalone/final_save.cc
  src/standalone/final_saver.cc
  src/standalone/join.cc
  src/standalone/line.cc
  src/standalone/server.cc
  src/standalone/server_thread.cc
  src/standalone/server_transport.cc
  src/storage/admission.cc
  src/storage/bfloat16_rows.cc
  src/storage/first_values.cc
  src/storage/memory_snapshot.cc
  src/storage/memory_storage.cc
  src/storage/parameter_store.cc
  src/storage/records.cc
  src/storage/row_index.cc
  src/storage/row_store.cc
  src/system/unshared_descriptor.cc
  src/tables/catalog.cc
  src/tables/catch_up.cc
  src/tables/push_sum.cc
  src/tables/reservations.cc
  src/tables/wire.cc
  src/tcp/address.cc
  src/tcp/connection.cc
  src/tcp/handshake.cc
  src/tcp/peer_user.cc
  src/tcp/reactor.cc
  src/tcp/secrets.cc)
target_link_libraries(gradsum_ps PUBLIC gradsum::kernels PRIVATE Threads::Threads)
# Both are only headers, so a program that links gradsum needs neither.
target_include_directories(gradsum_ps SYSTEM PRIVATE ${GRADSUM_XXHASH_INCLUDE_DIR}
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(gradsum_ps PRIVATE OpenSSL::SSL $<BUILD_INTERFACE:Boost::headers>)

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
  find_package(CLI11 2 CONFIG REQUIRED)
  foreach(tool checkpoint server)
    gradsum_program(gradsum-${tool} tools/${tool}.cc)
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
