#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "examples/train/data/labels.h"

namespace gradsum::train {

/// The area under the ROC curve, in bounded memory. Ties count a half. It is exact for up to
/// `levels_max` distinct predictions; past that, neighbouring ones are taken for ties.
class Auc {
 public:
  explicit Auc(std::size_t levels_max = std::size_t{1} << 19) : levels_max_(levels_max) {}

  void add(float probability, bool positive);
  /// Absent unless both classes were seen.
  std::optional<double> value();

 private:
  struct Level {
    /// The leading bits of a probability, which order as the probability does.
    std::uint32_t key;
    std::int64_t positives;
    std::int64_t negatives;
  };

  void merge_levels();

  std::size_t levels_max_;
  std::vector<Level> levels_;
  int dropped_bits_ = 0;
};

struct Quality {
  /// Log loss for a classification; for a regression, RMSE in the label's units.
  double loss = 0;
  std::optional<double> auc{};
};

class Metrics {
 public:
  explicit Metrics(Task task) : task_(task) {}

  void add(float prediction, double label);
  /// At least one example must have been added.
  Quality quality();

 private:
  Task task_;
  double loss_sum_ = 0;
  std::int64_t count_ = 0;
  Auc auc_;
};

/// One example's log loss or squared error.
double example_loss(Task task, float prediction, double label);
/// Quality::loss from the sum of example_loss over `count` examples.
double mean_loss(Task task, double sum, std::int64_t count);

}  // namespace gradsum::train
