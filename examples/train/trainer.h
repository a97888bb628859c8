#pragma once

#include <gradsum/gradsum.h>

#include "examples/train/checkpoints.h"
#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/result.h"
#include "examples/train/saved_job.h"

namespace gradsum::train {

/// Collective. Trains, from where `job` is, until the validation loss stops falling. The result is
/// that of the best epoch although the servers have moved on: with `checkpoints` that epoch's model
/// is loaded again; without, the test file is scored at each new best, and the predictions kept.
Result fit(Worker& worker, Model& model, const Problem& problem, const SavedJob& job,
           Checkpoints* checkpoints);

}  // namespace gradsum::train
