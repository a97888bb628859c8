#pragma once

#include <span>

#include "examples/train/data/batch.h"

namespace gradsum::train {

/// A model whose parameters belong to a job. A batch is one worker's share, and may be empty.
class Model {
 public:
  virtual ~Model() = default;

  /// Starts the pulls for a batch. Batches go to forward() in the order of these calls.
  virtual void fetch(const Batch& batch) = 0;

  /// One score for each example, valid until the next call.
  virtual std::span<const float> forward(const Batch& batch) = 0;

  /// Pushes the gradient of the latest forward(). The loss is the log loss or half the squared
  /// error, summed over the examples, plus l2 / 2 * |row|^2 for each use of a feature.
  virtual void backward(const Batch& batch) = 0;
};

}  // namespace gradsum::train
