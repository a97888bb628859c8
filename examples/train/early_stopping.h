#pragma once

#include <cstdint>
#include <limits>

namespace gradsum::train {

/// Follows the validation loss from epoch to epoch.
struct EarlyStopping {
  std::int64_t patience = 0;
  double best_loss = std::numeric_limits<double>::infinity();
  std::int64_t epochs_without_gain = 0;

  /// Returns whether `loss` is the lowest so far.
  bool record(double loss) {
    constexpr double relative_gain_min = 1e-4;
    epochs_without_gain = loss < best_loss * (1 - relative_gain_min) ? 0 : epochs_without_gain + 1;
    if (loss >= best_loss) return false;
    best_loss = loss;
    return true;
  }

  /// If none of them brings a gain.
  std::int64_t epochs_left() const { return patience - epochs_without_gain; }
  bool should_stop() const { return epochs_left() <= 0; }
};

}  // namespace gradsum::train
