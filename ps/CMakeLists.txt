gradsum_library(ps
  src/checkpoint/archivist.cc
  src/checkpoint/checksum.cc
  src/checkpoint/export.cc
  src/checkpoint/file_system.cc
  src/checkpoint/final_draft.cc
  src/checkpoint/final_save.cc
  src/checkpoint/folder.cc
  src/checkpoint/lineage.cc
  src/checkpoint/loader.cc
  src/checkpoint/manifest.cc
  src/checkpoint/part.cc
  src/checkpoint/receipt.cc
  src/checkpoint/safetensors.cc
  src/checkpoint/saver.cc
  src/checkpoint/verification.cc
  src/client/client.cc
  src/client/wait_monitor.cc
  src/net/node.cc
  src/net/unshared_descriptor.cc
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
  src/replication/state_machine.cc
  src/replication/succession.cc
  src/server/board.cc
  src/server/admission.cc
  src/server/bfloat16_rows.cc
  src/server/catalog.cc
  src/server/first_values.cc
  src/server/mailbox.cc
  src/server/meter.cc
  src/server/parameter_store.cc
  src/server/records.cc
  src/server/reservations.cc
  src/server/row_index.cc
  src/server/row_store.cc
  src/server/shard.cc
  src/server/shard_ending.cc
  src/server/shard_image.cc
  src/server/store.cc
  src/server/table_store.cc
  src/server/table_transfer.cc
  src/server/wire.cc
  src/server/timeline.cc
  src/server/timeline_file.cc
  src/tcp/address.cc
  src/tcp/connection.cc
  src/tcp/final_saver.cc
  src/tcp/handshake.cc
  src/tcp/join.cc
  src/tcp/line.cc
  src/tcp/peer_user.cc
  src/tcp/plain_session.cc
  src/tcp/reactor.cc
  src/tcp/replicated_session.cc
  src/tcp/routed_transport.cc
  src/tcp/secrets.cc
  src/tcp/server.cc
  src/tcp/session.cc
  src/tcp/shard_host.cc
  src/tcp/tcp_transport.cc)
target_link_libraries(gradsum_ps PUBLIC gradsum::kernels PRIVATE Threads::Threads)
# Both are only headers, so a program that links gradsum needs neither.
target_include_directories(gradsum_ps SYSTEM PRIVATE ${GRADSUM_XXHASH_INCLUDE_DIR}
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(gradsum_ps PRIVATE OpenSSL::SSL $<BUILD_INTERFACE:Boost::headers>)

if(GRADSUM_WITH_MPI)
  target_sources(gradsum_ps PRIVATE src/net/mpi_requests.cc src/net/mpi_transport.cc)
  if(GRADSUM_LOAD_MPI)
    target_sources(gradsum_ps PRIVATE src/net/mpi_loaded.cc)
  else()
    target_sources(gradsum_ps PRIVATE src/net/mpi_linked.cc)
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
