#pragma once

#include "examples/train/plan.h"
#include "examples/train/progress.h"

namespace gradsum::train {

/// Whether the file is so small that a first run finds the best number of epochs, and the model is
/// then trained for that many on all rows, the held-out ones too.
bool is_rehearsed(const Problem& problem, const Settings& settings);

/// Collective. Reads integer columns as categories, if a trial does better that way.
void try_codes(Worker& worker, const Options& options, Plan& plan);

/// Collective. Chooses the width, rate and penalty that `options` leave open, and for a file that
/// is_rehearsed, fills in the job's rehearsal. Each trial is a job of one thread and counts its
/// work instead of its time, so the choice is the same for any number of workers and threads.
void run_trials(Worker& worker, const Problem& problem, const Options& options, SavedJob& job,
                const Progress& progress);

}  // namespace gradsum::train
