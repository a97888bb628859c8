#pragma once

#include <gradsum/worker/run.h>

#include "worker/src/launch/launcher.h"

namespace gradsum::detail {

/// Prints a notice for each way in which the launch will disappoint a job with these options: it
/// leaves cores idle, or its exit status may be false. Only the launcher's first process prints,
/// and each notice only once.
void advise_on_launch(const Launcher& launcher, const RunOptions& options);

/// Whether the calling thread is bound to fewer processors than the system would let it use.
bool is_pinned();

}  // namespace gradsum::detail
