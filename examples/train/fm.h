#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "examples/train/data/problem.h"
#include "examples/train/model.h"
#include "examples/train/settings.h"

namespace gradsum::train {

/// The arithmetic of a factorization machine (Rendle, 2010):
///
///   score = bias + sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j
///
/// `rows` has a row (v, w) of dim + 1 values for each feature of the batch. Each feature meets the
/// running sum of those before it, so the pairs take linear time.
class FmMath {
 public:
  explicit FmMath(std::size_t dim) : dim_(dim) {}

  std::span<const float> forward(const Batch& batch, std::span<const float> rows, float bias);

  /// The gradient by `rows` of sum_e score_gradients[e] * score[e], plus l2 / 2 * |row|^2 for each
  /// use of a feature, times the weight of its example. It follows forward() on the same arguments.
  std::span<const float> backward(const Batch& batch, std::span<const float> rows,
                                  std::span<const float> score_gradients, float l2);

 private:
  std::size_t dim_;
  std::vector<float> scores_;
  std::vector<float> sums_;
  std::vector<float> gradients_;
};

/// Weights and factors share one hash table, and the bias is a dense parameter. It borrows the
/// problem.
class Fm final : public Model {
 public:
  Fm(Worker& worker, const Problem& problem, const Settings& settings);

  void fetch(const Batch& batch) override;
  void prefetch(const Batch& batch) override;
  std::span<const float> forward(const Batch& batch) override;
  double backward(const Batch& batch) override;
  std::span<const float> score(const Batch& batch) override;
  Tensor stored_rows(std::span<const std::int64_t> ids) const override {
    return table_.pull_stored(ids);
  }
  std::vector<Table> tables() const override { return {table_}; }
  std::vector<Parameter> parameters() const override { return {bias_}; }

 private:
  struct Pulls {
    Future bias;
    Future rows;
  };

  std::span<const float> rows() const;
  std::span<const float> compute(const Batch& batch, Tensor rows, const Tensor& bias);

  const Labels& labels_;
  float l2_;
  Table table_;
  Parameter bias_;
  FmMath math_;
  std::optional<Pulls> fetched_;

  // Of the latest forward().
  Tensor rows_;
  std::span<const float> scores_;
  std::vector<float> score_gradients_;
};

}  // namespace gradsum::train
