#include "core/src/fail.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

std::unique_ptr<Ranks> join_ranks(const RunOptions& options, const BufferPool& /*buffers*/) {
  if (options.communicator || started_by_launcher()) {
    fail("run: this build has no MPI; configure with -DGRADSUM_WITH_MPI=ON");
  }
  return nullptr;
}

}  // namespace gradsum::detail
