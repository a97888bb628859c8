#pragma once

#include <string>
#include <vector>

#include "ps/src/protocol/consistency.h"
#include "ps/src/tcp/tcp_transport.h"

namespace gradsum::ps {

struct JoinOptions {
  /// "host:port"
  std::vector<std::string> servers{};
  Credentials credentials{};
  std::string name{};
  int worker = 0;
  int workers = 1;
  Consistency consistency{};
};

/// Connects `transport` to every shard of some standalone servers, and waits for the job's turn
/// there, but not for the other workers. Returns what errors call each shard. Throws Error.
std::vector<std::string> join_servers(TcpTransport& transport, const JoinOptions& options,
                                      Patience& patience);

}  // namespace gradsum::ps
