#include "worker/src/launch/standalone.h"

namespace gradsum::detail {

Standalone::Standalone(const RunOptions& options, ps::Roles roles, const std::string& name,
                       const BufferPool& buffers)
    : roles_(roles), buffers_(buffers), memory_(make_shared_memory(options, roles)) {
  const ps::JoinOptions join = {
      .servers = options.connect,
      .credentials = {ps::choose_token(options.token),
                      options.tls_ca_file.empty() ? nullptr : ps::client_tls(options.tls_ca_file)},
      .name = name,
      .worker = roles.rank,
      .workers = roles.workers(),
      .consistency = parse_consistency(options.consistency, "connect"),
      .replicas = options.replicas,
      .drops_workers = options.drop_workers,
      .timeout = std::chrono::milliseconds(options.timeout_ms),
      .memory = memory_};
  ps::Deadline deadline(join.timeout, options.interrupted);
  transport_ = std::make_unique<ps::ServerTransport>(buffers, join, deadline, log_of(roles));
  peers_ = {roles.rank, transport_->own_host(), join.credentials.token,
            join.credentials.tls != nullptr};
}

std::unique_ptr<Communicator> Standalone::communicator(ps::Node& node) {
  return make_tcp_communicator(node, transport_->reactor(), buffers_, peers_);
}

}  // namespace gradsum::detail
