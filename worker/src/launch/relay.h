#pragma once

#include <memory>

#include "ps/src/net/node.h"
#include "ps/src/tcp/tcp_transport.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

/// Moves tensors between workers through their standalone servers. `node` drives `transport`.
///
/// A receiver asks for each piece, and for only a few at a time, so a server holds a few MiB for
/// each worker whatever the size of the tensors, and nothing arrives before it has a place.
std::unique_ptr<Communicator> make_relay(ps::TcpTransport& transport, ps::Node& node,
                                         BufferPool buffers, int workers);

}  // namespace gradsum::detail
