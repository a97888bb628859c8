#pragma once

#include <optional>

#include "examples/train/data/problem.h"
#include "examples/train/options.h"
#include "examples/train/saved_job.h"

namespace gradsum::train {

/// What a run is to do.
struct Plan {
  Problem problem;
  SavedJob job;
};

/// Reads the data and chooses the settings, or takes both from `saved`. Throws Error if the options
/// or the training data are not those of `saved`.
Plan make_plan(const Options& options, std::optional<SavedJob> saved);

}  // namespace gradsum::train
