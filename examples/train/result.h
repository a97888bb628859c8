#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "examples/train/predictions.h"
#include "examples/train/saved_job.h"

namespace gradsum::train {

/// What a run has to report.
struct Result {
  SavedJob job{};
  std::vector<std::string> notices{};
  int workers = 0;
  std::int64_t test_rows = 0;
  bool test_has_labels = false;
  /// Those of the model that is kept, on worker 0 of a job with a test file.
  std::optional<PredictionStore> test_predictions{};
  std::optional<Quality> test{};
  double trial_seconds = 0;
  /// As worker 0 read them at the end, for --json.
  Counters counters{};

  Task task() const { return job.learnt.labels.task; }
};

}  // namespace gradsum::train
