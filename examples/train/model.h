#pragma once

#include <span>

#include "examples/train/data/batch.h"

namespace gradsum::train {

/// A model whose parameters are on the servers.
class Model {
 public:
  virtual ~Model() = default;

  /// One score for each example, valid until the next call.
  virtual std::span<const float> forward(const Batch& batch) = 0;

  /// Pushes the gradient of the latest forward(), given the loss's derivative by each score.
  virtual void backward(const Batch& batch, std::span<const float> score_gradients) = 0;
};

}  // namespace gradsum::train
