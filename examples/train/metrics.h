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

  void add(float probability, bool positive, double weight = 1);
  /// Absent unless both classes were seen.
  std::optional<double> value();

 private:
  struct Level {
    /// The leading bits of a probability, which order as the probability does.
    std::uint32_t key;
    double positives;
    double negatives;
  };

  void merge_levels();

  std::size_t levels_max_;
  std::vector<Level> levels_;
  int dropped_bits_ = 0;
};

/// Means over users, of the ten items that a model ranks highest and of the ten most popular.
struct Ranks {
  double recall = 0;
  double ndcg = 0;
  double popular_recall = 0;
  double popular_ndcg = 0;
  std::int64_t users = 0;
};

struct Quality {
  /// Log loss for a classification, RMSE in the label's units for a regression, and 1 - NDCG@100
  /// for ranking.
  double loss = 0;
  std::optional<double> auc{};
  std::optional<Ranks> ranks{};
};

class Metrics {
 public:
  explicit Metrics(Task task) : task_(task) {}

  void add(float prediction, double label, double weight = 1);
  /// Absent unless some weight has been added.
  std::optional<Quality> quality();

 private:
  Task task_;
  double loss_sum_ = 0;
  double weight_sum_ = 0;
  Auc auc_;
};

/// One example's log loss or squared error.
double example_loss(Task task, float prediction, double label);
/// Quality::loss from the weighted sum of example_loss.
double mean_loss(Task task, double sum, double weight_sum);

}  // namespace gradsum::train
