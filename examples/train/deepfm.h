#pragma once

#include <gradsum/gradsum.h>

#include <optional>
#include <utility>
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

  void fetch(const Batch& batch) override;
  void prefetch(const Batch& batch) override;
  std::span<const float> forward(const Batch& batch) override;
  double backward(const Batch& batch) override;
  std::span<const float> score(const Batch& batch) override;
  Tensor stored_rows(std::span<const std::int64_t> ids) const override {
    return side_by_side(factors_.pull_stored(ids), weights_.pull_stored(ids));
  }
  std::vector<Table> tables() const override { return {factors_, weights_}; }
  std::vector<Parameter> parameters() const override;

 private:
  struct Layer {
    Parameter weights;
    Parameter bias;
  };

  struct Pulls {
    /// Without a thread pool: a matrix product's bits may depend on the number of threads.
    Tape tape = Tape();
    Value weights;
    Value factors;
    /// The weights and the bias of each.
    std::vector<std::pair<Value, Value>> layers;
  };

  /// With `stored_only`, as Table::pull_stored.
  Pulls pull(const Batch& batch, bool stored_only) const;
  std::span<const float> compute(const Batch& batch, const Pulls& pulls);
  /// From (examples, fields * dim) to (examples, 1).
  static Value network(const Pulls& pulls, Value activations);

  const Labels& labels_;
  const Settings& settings_;
  std::int64_t fields_;
  Table weights_;
  Table factors_;
  std::vector<Layer> layers_;
  std::optional<Pulls> fetched_;

  // Of the latest forward().
  Tape tape_;
  /// The squared size of each feature's rows.
  Value sizes_;
  Value scores_;
  std::vector<float> host_scores_;
};

}  // namespace gradsum::train
