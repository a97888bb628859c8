#include <gradsum/core/error.h>

#include "worker/src/collectives/device_links.h"

namespace gradsum::detail {
namespace {

constexpr const char* obstacle = "this build has no NCCL; configure with -DGRADSUM_WITH_NCCL=ON";

}  // namespace

int nccl_version() { throw Error(obstacle); }

Tensor new_nccl_id() { throw Error(obstacle); }

std::unique_ptr<Communicator> make_nccl_communicator(const NcclOptions& /*options*/,
                                                     ps::Node& /*node*/) {
  throw Error(obstacle);
}

}  // namespace gradsum::detail
