#pragma once

#include <vector>

#include "examples/train/epochs.h"

// Trials: small jobs of one thread, on rows that every worker holds.

namespace gradsum::train {

/// Divisions of the same rows, each of which holds out others.
using Folds = std::vector<Split>;

/// Collective. Takes `share` of the training rows. With `whole` it takes all held-out rows too, and
/// divides a small file in several ways until about 4,000 have been held out. It leaves out a fold
/// either side of which has no rows.
Folds sample_folds(Worker& worker, const Problem& problem, const Settings& settings, bool whole,
                   double share);

struct Trial {
  const Problem& problem;
  const Folds& folds;
  Settings settings;
};

/// Collective. The workers and their threads share out the trials. Each history has the means over
/// the folds, and no epochs if training diverged.
std::vector<History> run_together(Worker& worker, const std::vector<Trial>& trials);

}  // namespace gradsum::train
