#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/node/tcp_transport.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

/// Where a rank is among the others.
struct Locality {
  /// How many lower ranks are on its host.
  int local_rank = 0;
  /// How many ranks have its host and affinity mask, itself included.
  int neighbours = 0;
  /// Whether all ranks can reach each other over loopback.
  bool one_host = true;
  /// For each rank, a hash of its host's name.
  std::vector<std::size_t> hosts{};
};

/// Collective: gives every rank's bytes, in rank order, and calls `meanwhile` while it waits.
/// Throws Error.
using Allgather = std::function<std::vector<std::string>(const std::string& own,
                                                         const std::function<void()>& meanwhile)>;

/// Collective: runs `work`, and returns every rank's result. If it throws on some rank, this throws
/// on all.
std::vector<std::string> gather(
    const Allgather& allgather, const std::function<std::string()>& work,
    const std::function<void()>& meanwhile = [] {});

/// Collective. Throws Error if the ranks' options differ, or leave no worker.
Locality greet(const RunOptions& options, ps::Roles roles, const Allgather& allgather);

/// The address that this rank's shard listens on.
std::string listening_host(const RunOptions& options, bool one_host);

/// Collective. Connects every worker to every shard of the same launch over TCP. With an empty
/// `token` they admit only processes of their own user, on loopback.
std::unique_ptr<ps::TcpTransport> connect_ranks(const RunOptions& options, ps::Roles roles,
                                                bool one_host, const std::string& token,
                                                const BufferPool& buffers,
                                                std::shared_ptr<ps::SharedMemory> memory,
                                                const Allgather& allgather);

}  // namespace gradsum::detail
