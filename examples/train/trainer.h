#pragma once

#include <gradsum/gradsum.h>

#include "examples/train/options.h"
#include "examples/train/result.h"

namespace gradsum::train {

/// Collective. Does all that the options ask for, but for writing the predictions and the report.
/// The result is that of the best epoch although the servers move on: with checkpoints that epoch's
/// model is loaded again; without, the test files are scored and the export is drafted at each new
/// best.
/// `stepped` is called between the steps of an epoch.
Result run_job(Worker& worker, const Options& options, const std::function<void()>& stepped = {});

}  // namespace gradsum::train
