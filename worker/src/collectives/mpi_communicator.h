#pragma once

#include <chrono>
#include <memory>

#include "ps/src/net/mpi_requests.h"
#include "ps/src/net/node.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

std::unique_ptr<Communicator> make_mpi_communicator(ps::MpiChannel channel, ps::Node& node,
                                                    std::chrono::milliseconds timeout);

}  // namespace gradsum::detail
