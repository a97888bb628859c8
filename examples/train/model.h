#pragma once

#include <gradsum/gradsum.h>

#include <span>
#include <vector>

#include "examples/train/data/batch.h"

namespace gradsum::train {

/// A model whose parameters belong to a job. A batch is one worker's share, and may be empty.
class Model {
 public:
  virtual ~Model() = default;

  /// Starts the pulls for the batch that goes to forward() next.
  virtual void fetch(const Batch& batch) = 0;
  /// Looks ahead to the batch that goes to fetch() next. It changes no result.
  virtual void prefetch(const Batch& batch) = 0;

  /// One score for each example, valid until the next call.
  virtual std::span<const float> forward(const Batch& batch) = 0;

  /// Pushes the gradient of the latest forward(): that of each example's loss, plus l2 / 2 *
  /// |row|^2 for each of its features, times its weight. Returns the weighted sum of example_loss.
  virtual double backward(const Batch& batch) = 0;

  /// As fetch() and forward(), but a feature that training has not met counts for nothing.
  virtual std::span<const float> score(const Batch& batch) = 0;

  /// The factors of each feature followed by its weight, or zeros if it has none.
  virtual Tensor stored_rows(std::span<const std::int64_t> ids) const = 0;
  virtual std::vector<Table> tables() const = 0;
  virtual std::vector<Parameter> parameters() const { return {}; }
};

/// For Model::stored_rows.
inline Tensor side_by_side(const Tensor& factors, const Tensor& weights) {
  const Tape tape;
  return concatenate({tape.constant(factors), tape.constant(weights)}, 1).tensor();
}

}  // namespace gradsum::train
