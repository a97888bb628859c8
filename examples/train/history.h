#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "examples/train/metrics.h"

namespace gradsum::train {

struct Epoch {
  /// Over the epoch's batches, each taken before its step; as mean_loss gives it.
  double train_loss = 0;
  std::optional<Quality> validation{};
  /// In training steps, parsing included.
  double seconds = 0;
};

/// An epoch that is under way.
struct PartEpoch {
  std::int64_t rows = 0;
  double loss_sum = 0;
  double weight_sum = 0;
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

  const Epoch& best() const { return epochs.at(static_cast<std::size_t>(best_epoch - 1)); }

  double examples_per_second() const {
    double seconds = 0;
    for (const Epoch& epoch : epochs) seconds += epoch.seconds;
    return static_cast<double>(train_rows * std::ssize(epochs)) / seconds;
  }
};

}  // namespace gradsum::train
