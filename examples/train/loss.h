#pragma once

#include <gradsum/tape/tape.h>

#include <span>
#include <vector>

#include "examples/train/data/batch.h"
#include "examples/train/data/labels.h"
#include "examples/train/metrics.h"

namespace gradsum::train {

/// The log loss or half the squared error. It is a sum and not a mean, so that the workers'
/// gradients add up to that of the job's batch.
inline Value summed_loss(const Tape& tape, const Value& scores, const Batch& batch,
                         const Labels& labels) {
  const Device device = scores.tensor().device();
  std::vector<float> numbers;
  for (const double label : batch.labels) numbers.push_back(labels.target(label));
  const Value targets = tape.constant(Tensor::from(numbers).to(device));
  return sum(tape.constant(Tensor::from(batch.weights).to(device)) *
             (labels.task() == Task::classification ? logistic_loss(scores, targets)
                                                    : 0.5 * squared_loss(scores, targets)));
}

/// For each feature, the penalty's factor: `l2` times the weight of its example.
inline Tensor penalties(const Batch& batch, double l2, const Device& device) {
  std::vector<float> factors;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    factors.resize(batch.offsets[i + 1], static_cast<float>(l2) * batch.weights[i]);
  }
  return Tensor::from(factors).to(device);
}

/// What Model::backward returns.
inline double reported_loss(std::span<const float> scores, const Batch& batch,
                            const Labels& labels) {
  double total = 0;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    total += batch.weights[i] *
             example_loss(labels.task(), labels.prediction(scores[i]), batch.labels[i]);
  }
  return total;
}

}  // namespace gradsum::train
