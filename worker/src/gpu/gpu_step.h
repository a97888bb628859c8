#pragma once

#include <string_view>

// What the end of a step means for a job's tables on GPUs.

namespace gradsum::detail {

class Job;

/// Makes the checks that calls have left for later, which is the step's one wait for the GPU.
/// Throws Error for one that fails, having discarded all bad pushes. The `advice` ends the message.
void check_gpu_calls(Job& job, std::string_view advice = "");

/// Fails the job if some update on this worker's GPU would have overflowed. Without `wait` it knows
/// only of those that are done.
void require_no_overflow(Job& job, bool wait);

/// Collective, unless `leaving`. Brings the checked pushes to their shards' GPUs, and adds them up
/// there in rank order. Once some worker has left, they go to the host and travel as any table's,
/// which gives the same sums.
void route_gpu_gradients(Job& job, bool leaving);

}  // namespace gradsum::detail
