#pragma once

#include <memory>

#include "ps/src/net/node.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

/// Moves tensors between workers through their servers, as requests like any other, so they outlive
/// a failover. A worker posts only a few pieces at a time, so a server holds a few MiB for each
/// whatever the size of the tensors.
std::unique_ptr<Communicator> make_relay(ps::Node& node, BufferPool buffers, int rank, int shards);

}  // namespace gradsum::detail
