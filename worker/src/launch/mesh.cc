#include "worker/src/launch/mesh.h"

#include <fmt/format.h>

#include "core/src/fail.h"

namespace gradsum::detail {

// The first byte of what a rank sends tells a result from an error's text.
std::vector<std::string> gather(const Allgather& allgather,
                                const std::function<std::string()>& work,
                                const std::function<void()>& meanwhile) {
  std::string own;
  try {
    own = fmt::format("+{}", work());
  } catch (const std::exception& error) {
    own = fmt::format("-{}", error.what());
  }
  std::vector<std::string> results;
  for (const std::string& each : allgather(own, meanwhile)) {
    const std::string text = each.substr(each.empty() ? 0 : 1);
    if (!each.starts_with('+')) fail("{} (on rank {})", text, results.size());
    results.push_back(text);
  }
  return results;
}

std::string listening_host(const RunOptions& options, bool one_host) {
  if (one_host && options.tcp_interface.empty()) return "127.0.0.1";
  return ps::interface_host(options.tcp_interface);
}

std::unique_ptr<ps::TcpTransport> connect_ranks(const RunOptions& options, ps::Roles roles,
                                                bool one_host, const std::string& token,
                                                const BufferPool& buffers,
                                                std::shared_ptr<ps::SharedMemory> memory,
                                                const Allgather& allgather) {
  const int worker = roles.rank < roles.workers() ? roles.rank : -1;
  const int own_shard = roles.shard_of_rank(roles.rank);
  auto transport =
      std::make_unique<ps::TcpTransport>(buffers, std::move(memory), worker, own_shard);
  const auto admit = [&] { transport->poll(); };

  const auto listen = [&]() -> std::string {
    if (own_shard < 0) return {};
    const std::string host = listening_host(options, one_host);
    return to_string(transport->listen(host, token, roles.workers()));
  };
  const std::vector<std::string> addresses = gather(allgather, listen, admit);

  const auto call = [&] {
    ps::Deadline deadline(std::chrono::milliseconds(options.timeout_ms), options.interrupted);
    for (int i = 0; worker >= 0 && i < roles.shards(); ++i) {
      // Each begins with another shard, so that they do not all wait for the first.
      const int shard = (worker + i) % roles.shards();
      if (shard == own_shard) continue;
      const ps::Address address = ps::parse_address(addresses[roles.rank_of_shard(shard)], "run");
      const ps::Dialled dialled = dial(transport->reactor(), address, {token}, 0, worker, deadline);
      transport->add_shard(shard, transport->wrap(dialled.stream), roles.name_shard(shard));
    }
    return std::string();
  };
  gather(allgather, call, admit);
  return transport;
}

}  // namespace gradsum::detail
