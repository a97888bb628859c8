#pragma once

#include <gradsum/gradsum.h>

#include <vector>

#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// DeepFM (Guo et al., 2017), on the gradient tape: the score of a factorization machine, plus that
/// of a small network that reads the same factors, field by field. It borrows the problem and the
/// settings.
class DeepFm final : public Model {
 public:
  DeepFm(Worker& worker, const Problem& problem, const Settings& settings);

  std::span<const float> forward(const Batch& batch) override;
  void backward(const Batch& batch) override;

 private:
  struct Layer {
    Parameter weights;
    Parameter bias;
  };

  /// From (examples, fields * dim) to (examples, 1).
  Value network(Value activations) const;

  const Labels& labels_;
  const Settings& settings_;
  std::int64_t fields_;
  Table weights_;
  Table factors_;
  std::vector<Layer> layers_;

  // Of the latest forward().
  Tape tape_;
  Value penalty_;
  Value scores_;
  std::vector<float> host_scores_;
};

}  // namespace gradsum::train
