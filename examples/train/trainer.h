#pragma once

#include <gradsum/gradsum.h>

#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/result.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// Collective. Trains until the validation loss stops falling. The test file is scored at each new
/// best, and those predictions are kept unread, so the result is that of the best epoch although
/// the servers have moved on.
Result fit(Worker& worker, Model& model, const Problem& problem, const Settings& settings);

}  // namespace gradsum::train
