#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/node/tcp_transport.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

/// Collective: runs `work`, and returns every rank's result. If it throws on some rank, this throws
/// on all. `meanwhile` is called while it waits for the others.
using Gather = std::function<std::vector<std::string>(const std::function<std::string()>& work,
                                                      const std::function<void()>& meanwhile)>;

/// Collective. A secret that rank 0 makes for this job.
std::string share_secret(const Gather& gather);

/// The address that this rank's shard listens on.
std::string listening_host(const RunOptions& options, bool one_host);

/// Collective. Connects every worker to every shard of the same launch over TCP. With an empty
/// `token` they admit only processes of their own user, on loopback.
std::unique_ptr<ps::TcpTransport> connect_ranks(const RunOptions& options, ps::Roles roles,
                                                bool one_host, const std::string& token,
                                                const BufferPool& buffers, const Gather& gather);

}  // namespace gradsum::detail
