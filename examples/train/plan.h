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
  /// False if the job is that of the checkpoint.
  bool is_new = true;
  /// The checkpoint holds the text of its ids.
  bool is_named = false;
};

/// Collective. Reads the data and chooses first settings, or takes both from `saved` or from the
/// model of --init-from. Throws Error if the options or the training data do not fit those.
Plan make_plan(Worker& worker, const Options& options, std::optional<SavedJob> saved);

/// Notes the settings that were not all given as flags.
void note_settings(const Settings& settings, Flags& flags);

}  // namespace gradsum::train
