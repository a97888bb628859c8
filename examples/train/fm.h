#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <span>
#include <vector>

#include "examples/train/model.h"

namespace gradsum::train {

/// The arithmetic of a factorization machine (Rendle, 2010):
///
///   score = bias + sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j
///
/// `rows` has a row (v, w) of dim + 1 values for each feature of the batch, then one whose w is the
/// bias. Each feature meets the running sum of those before it, so the pairs take linear time.
class FmMath {
 public:
  explicit FmMath(std::size_t dim) : dim_(dim) {}

  std::span<const float> forward(const Batch& batch, std::span<const float> rows);

  /// The gradient by `rows` of sum_e score_gradients[e] * score[e], plus l2 / 2 * |row|^2 for each
  /// use of a feature. It follows forward() on the same arguments.
  std::span<const float> backward(const Batch& batch, std::span<const float> rows,
                                  std::span<const float> score_gradients, float l2);

 private:
  std::size_t dim_;
  std::vector<float> scores_;
  std::vector<float> sums_;
  std::vector<float> gradients_;
};

struct FmOptions {
  std::int64_t dim = 0;
  double l2 = 0;
  double init_std = 0;
  /// Added to every score, so that training starts from the best constant.
  float base_score = 0;
  Optimizer optimizer{};
  std::uint64_t seed = 0;
};

/// Weights, factors and the bias share one hash table, so a step is one pull and one push.
class Fm final : public Model {
 public:
  Fm(Worker& worker, const FmOptions& options);

  std::span<const float> forward(const Batch& batch) override;
  void backward(const Batch& batch, std::span<const float> score_gradients) override;

 private:
  std::span<const float> rows() const;

  FmOptions options_;
  Table table_;
  FmMath math_;
  std::vector<std::int64_t> ids_;
  Tensor rows_;
  std::vector<float> scores_;
};

}  // namespace gradsum::train
