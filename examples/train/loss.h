#pragma once

#include <gradsum/tape/tape.h>

#include <vector>

#include "examples/train/data/batch.h"
#include "examples/train/data/labels.h"

namespace gradsum::train {

/// A sum and not a mean, so that the workers' gradients add up to that of the job's batch.
inline Value summed_loss(const Tape& tape, const Value& scores, const Batch& batch,
                         const Labels& labels) {
  std::vector<float> numbers;
  for (const double label : batch.labels) numbers.push_back(labels.target(label));
  const Value targets = tape.constant(Tensor::from(numbers).to(scores.tensor().device()));
  return sum(labels.task() == Task::classification ? logistic_loss(scores, targets)
                                                   : 0.5 * squared_loss(scores, targets));
}

}  // namespace gradsum::train
