#include "worker/src/launch/standalone.h"

#include "ps/src/tcp/join.h"
#include "worker/src/launch/relay.h"

namespace gradsum::detail {

Standalone::Standalone(const RunOptions& options, ps::Roles roles, const std::string& name,
                       const BufferPool& buffers)
    : roles_(roles), buffers_(buffers), transport_(buffers, -1, -1) {
  const ps::JoinOptions join = {
      .servers = options.connect,
      .credentials = {ps::choose_token(options.token),
                      options.tls_ca_file.empty() ? nullptr : ps::client_tls(options.tls_ca_file)},
      .name = name,
      .worker = roles.rank,
      .workers = roles.ranks,
      .consistency = ps::parse_consistency(options.consistency, "connect")};
  ps::Patience patience(std::chrono::milliseconds(options.timeout_ms), options.interrupted);
  shards_ = ps::join_servers(transport_, join, patience);
}

std::unique_ptr<Communicator> Standalone::communicator(ps::Node& node) {
  return make_relay(transport_, node, buffers_, roles_.ranks);
}

}  // namespace gradsum::detail
