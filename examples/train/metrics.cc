#include "examples/train/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gradsum::train {

void Auc::add(float probability, bool positive, double weight) {
  levels_.push_back({.key = std::bit_cast<std::uint32_t>(probability) >> dropped_bits_,
                     .positives = positive ? weight : 0,
                     .negatives = positive ? 0 : weight});
  if (levels_.size() < 2 * levels_max_) return;
  for (merge_levels(); levels_.size() > levels_max_; merge_levels()) {
    ++dropped_bits_;
    for (Level& level : levels_) level.key >>= 1;
  }
}

void Auc::merge_levels() {
  std::sort(levels_.begin(), levels_.end(),
            [](const Level& a, const Level& b) { return a.key < b.key; });
  std::size_t kept = 0;
  for (const Level& level : levels_) {
    if (kept > 0 && levels_[kept - 1].key == level.key) {
      levels_[kept - 1].positives += level.positives;
      levels_[kept - 1].negatives += level.negatives;
    } else {
      levels_[kept++] = level;
    }
  }
  levels_.resize(kept);
}

std::optional<double> Auc::value() {
  merge_levels();
  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;
  for (const Level& level : levels_) {
    ordered_pairs += level.positives * (negatives + level.negatives / 2);
    positives += level.positives;
    negatives += level.negatives;
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return ordered_pairs / (positives * negatives);
}

void Metrics::add(float prediction, double label, double weight) {
  loss_sum_ += weight * example_loss(task_, prediction, label);
  weight_sum_ += weight;
  if (task_ == Task::classification) auc_.add(prediction, label != 0, weight);
}

std::optional<Quality> Metrics::quality() {
  if (weight_sum_ == 0) return std::nullopt;
  return Quality{.loss = mean_loss(task_, loss_sum_, weight_sum_), .auc = auc_.value()};
}

double example_loss(Task task, float prediction, double label) {
  if (task == Task::regression) return (prediction - label) * (prediction - label);
  // A float32 probability can round to 0 or 1, whose loss would be infinite.
  constexpr double probability_min = 1e-7;
  return -std::log(std::max(label != 0 ? prediction : 1.0 - prediction, probability_min));
}

double mean_loss(Task task, double sum, double weight_sum) {
  const double mean = weight_sum > 0 ? sum / weight_sum : 0;
  return task == Task::regression ? std::sqrt(mean) : mean;
}

}  // namespace gradsum::train
