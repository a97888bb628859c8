#include "examples/train/fm.h"

#include <gtest/gtest.h>

#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

class FmOfDim : public testing::TestWithParam<std::size_t> {
 protected:
  FmOfDim() {
    Random random(3);
    const auto draw = [&] { return static_cast<float>(random.unit() - 0.5); };
    for (const int features : {4, 0, 1, 3}) {
      for (int i = 0; i < features; ++i) batch.add_feature(0, 0, 4 * draw());
      batch.end_example(0, 1 + draw());
      slopes.push_back(draw());
    }
    rows.resize(batch.ids.size() * width);
    for (float& value : rows) value = draw();
  }

  /// By the definition, pair by pair.
  double score(std::size_t example) const {
    double total = bias;
    for (std::size_t i = batch.offsets[example]; i < batch.offsets[example + 1]; ++i) {
      total += double{rows[i * width + dim]} * batch.values[i];
      for (std::size_t j = batch.offsets[example]; j < i; ++j) {
        for (std::size_t k = 0; k < dim; ++k) {
          total +=
              double{rows[i * width + k]} * rows[j * width + k] * batch.values[i] * batch.values[j];
        }
      }
    }
    return total;
  }

  double objective(double l2) const {
    double total = 0;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      total += slopes[i] * score(i);
      for (std::size_t at = batch.offsets[i] * width; at < batch.offsets[i + 1] * width; ++at)
        total += batch.weights[i] * l2 / 2 * rows[at] * rows[at];
    }
    return total;
  }

  float bias = 0.375F;
  std::size_t dim = GetParam();
  std::size_t width = dim + 1;
  FmMath math{dim};
  Batch batch;
  std::vector<float> rows;
  std::vector<float> slopes;
};

TEST_P(FmOfDim, ScoresFollowTheDefinition) {
  const std::span<const float> scores = math.forward(batch, rows, bias);
  ASSERT_EQ(scores.size(), batch.size());
  for (std::size_t i = 0; i < scores.size(); ++i) EXPECT_NEAR(scores[i], score(i), 1e-5);
}

TEST_P(FmOfDim, GradientsAgreeWithFiniteDifferences) {
  constexpr float l2 = 0.25F;
  constexpr float step = 0.125F;
  math.forward(batch, rows, bias);
  const std::span<const float> gradients = math.backward(batch, rows, slopes, l2);
  ASSERT_EQ(gradients.size(), rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const float value = rows[i];
    rows[i] = value + step;
    const double above = objective(l2);
    rows[i] = value - step;
    const double below = objective(l2);
    rows[i] = value;
    EXPECT_NEAR(gradients[i], (above - below) / (2 * step), 1e-5) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Widths, FmOfDim, testing::Values(0, 3, 7, 8, 23));

}  // namespace
}  // namespace gradsum::train
