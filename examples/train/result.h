#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "examples/train/metrics.h"
#include "examples/train/predictions.h"
#include "examples/train/settings.h"

namespace gradsum::train {

struct Epoch {
  /// Over the epoch's batches, each taken before its step; in the units of Quality::loss.
  double train_loss = 0;
  std::optional<Quality> validation{};
  /// In training steps, parsing included.
  double seconds = 0;
};

/// An epoch that is under way.
struct PartEpoch {
  std::int64_t rows = 0;
  double loss_sum = 0;
  double seconds = 0;
};

/// How far training has come.
struct History {
  std::int64_t train_rows = 0;
  std::int64_t validation_rows = 0;
  std::vector<Epoch> epochs{};
  /// Counted from 1: the epoch with the lowest validation loss, or the last.
  std::int64_t best_epoch = 0;
  PartEpoch current{};
  bool finished = false;

  double examples_per_second() const {
    double seconds = 0;
    for (const Epoch& epoch : epochs) seconds += epoch.seconds;
    return static_cast<double>(train_rows * std::ssize(epochs)) / seconds;
  }
};

/// What a job has done so far.
struct Result {
  Format format = Format::csv;
  Task task = Task::classification;
  bool generated = false;
  std::string label{};
  std::string positive{};
  std::vector<std::string> notices{};
  Settings settings{};
  int workers = 0;
  History history{};
  std::int64_t test_rows = 0;
  bool test_has_labels = false;
  /// Those of the best epoch, on worker 0 of a job with a test file.
  std::optional<PredictionStore> test_predictions{};
  /// As worker 0 read them at the end, for --json.
  Counters counters{};
};

}  // namespace gradsum::train
