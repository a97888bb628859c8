#pragma once

#include <memory>

#include "ps/src/mpi/mpi_requests.h"
#include "ps/src/node/node.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

/// `hosts` has Communicator::host_of for each rank.
std::unique_ptr<Communicator> make_mpi_communicator(ps::MpiChannel channel, ps::Node& node,
                                                    std::vector<std::size_t> hosts);

}  // namespace gradsum::detail
