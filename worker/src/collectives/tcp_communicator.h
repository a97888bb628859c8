#pragma once

#include <memory>

#include "ps/src/node/peer_links.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

/// For workers that MPI does not join. `node` and the `reactor` of its transport outlive it.
std::unique_ptr<Communicator> make_tcp_communicator(ps::Node& node, ps::Reactor& reactor,
                                                    BufferPool buffers,
                                                    ps::PeerLinks::Options options);

}  // namespace gradsum::detail
