#include "core/src/fail.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

std::unique_ptr<Ranks> join_ranks(const RunOptions& options,
                                  const std::optional<Launcher>& /*launcher*/,
                                  const BufferPool& /*buffers*/) {
  if (options.communicator)
    fail("run: this build has no MPI; configure with -DGRADSUM_WITH_MPI=ON");
  return nullptr;
}

std::string mpi_launch_remedy() {
  return "use mpirun after configuring with -DGRADSUM_WITH_MPI=ON, as this build has no MPI";
}

}  // namespace gradsum::detail
