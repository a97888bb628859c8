#include "worker/src/launch/standalone.h"

#include "ps/src/tcp/join.h"
#include "worker/src/launch/relay.h"

namespace gradsum::detail {

Standalone::Standalone(const RunOptions& options, ps::Roles roles, const std::string& name,
                       const BufferPool& buffers)
    : roles_(roles), buffers_(buffers) {
  const ps::JoinOptions join = {
      .servers = options.connect,
      .credentials = {ps::choose_token(options.token),
                      options.tls_ca_file.empty() ? nullptr : ps::client_tls(options.tls_ca_file)},
      .name = name,
      .worker = roles.rank,
      .workers = roles.workers(),
      .consistency = parse_consistency(options.consistency, "connect"),
      .replicas = outlives_faults(options) ? options.replicas : 0,
      .drops_workers = options.drop_workers,
      .timeout = std::chrono::milliseconds(options.timeout_ms)};
  ps::Patience patience(join.timeout, options.interrupted);
  if (outlives_faults(options)) {
    shards_ = routed_.emplace(buffers, join, patience, log_of(roles)).shard_names();
    return;
  }
  ps::Reactor& reactor = plain_.emplace(buffers, roles.rank, -1).reactor();
  std::vector<ps::Destination> destinations = ps::find_destinations(reactor, join, patience);
  const auto seated = [&](const ps::Destination& destination,
                          std::shared_ptr<ps::Connection> connection) {
    plain_->add_shard(static_cast<int>(shards_.size()), std::move(connection), destination.name);
    shards_.push_back(destination.name);
  };
  ps::take_seats(reactor, buffers, *plain_, join, destinations, patience, seated);
}

ps::Transport& Standalone::transport() {
  if (routed_) return *routed_;
  return *plain_;
}

std::unique_ptr<Communicator> Standalone::communicator(ps::Node& node) {
  return make_relay(node, buffers_, roles_.rank, static_cast<int>(shards_.size()));
}

}  // namespace gradsum::detail
