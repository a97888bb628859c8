#pragma once

#include <memory>
#include <string>

#include "ps/src/node/node.h"
#include "ps/src/tcp/reactor.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

struct PeerOptions {
  int worker = 0;
  /// The address to listen on.
  std::string host{};
  /// The job's own, which may be empty.
  std::string token{};
  bool encrypted = false;
};

/// For workers that MPI does not join. Two of them connect when they first have something for each
/// other. Each listens behind a random secret of its own, which the others learn through the first
/// shard, so only a worker that the servers have let into the job gets in.
///
/// `node` and the `reactor` of its transport outlive it.
std::unique_ptr<Communicator> make_tcp_communicator(ps::Node& node, ps::Reactor& reactor,
                                                    BufferPool buffers, PeerOptions options);

}  // namespace gradsum::detail
