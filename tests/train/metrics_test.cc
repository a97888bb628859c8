#include "examples/train/metrics.h"

#include <gtest/gtest.h>

#include <cmath>

#include "examples/train/data/random.h"
#include "examples/train/early_stopping.h"
#include "examples/train/search.h"

namespace gradsum::train {
namespace {

/// Adds random examples to `auc`, and returns their AUC by looking at every pair.
double add_and_count_pairs(Auc& auc, double distinct) {
  Random random(1);
  std::vector<float> positives;
  std::vector<float> negatives;
  for (int i = 0; i < 4000; ++i) {
    const auto probability = static_cast<float>(std::floor(random.unit() * distinct) / distinct);
    const bool positive = random.unit() < probability;
    (positive ? positives : negatives).push_back(probability);
    auc.add(probability, positive);
  }
  double wins = 0;
  for (const float positive : positives) {
    for (const float negative : negatives) wins += positive == negative ? 0.5 : positive > negative;
  }
  return wins / static_cast<double>(positives.size() * negatives.size());
}

TEST(Auc, IsTheShareOfOrderedPairsWithTiesAsHalves) {
  for (const double distinct : {5.0, 1e6}) {
    Auc auc;
    const double expected = add_and_count_pairs(auc, distinct);
    EXPECT_DOUBLE_EQ(auc.value().value(), expected);
  }
}

TEST(Auc, StaysClosePastItsLimit) {
  Auc auc(500);
  const double expected = add_and_count_pairs(auc, 1e6);
  EXPECT_NEAR(auc.value().value(), expected, 5e-4);
}

TEST(Metrics, FollowThePlainFormulas) {
  Metrics regression(Task::regression);
  regression.add(1, 4);
  regression.add(2, -2);
  EXPECT_DOUBLE_EQ(regression.quality().value().loss, std::sqrt((9 + 16) / 2.0));

  Metrics classification(Task::classification);
  classification.add(0.5F, 1);
  EXPECT_EQ(classification.quality().value().auc, std::nullopt);
  classification.add(0.25F, 0);
  EXPECT_DOUBLE_EQ(classification.quality().value().loss, -(std::log(0.5) + std::log(0.75)) / 2);
  classification.add(1, 0);
  EXPECT_TRUE(std::isfinite(classification.quality().value().loss));
}

TEST(Metrics, CountARowOfWeightThreeAsThreeRows) {
  Metrics weighted(Task::classification);
  Metrics repeated(Task::classification);
  EXPECT_FALSE(weighted.quality());
  Random random(2);
  for (int i = 0; i < 100; ++i) {
    const auto prediction = static_cast<float>(random.unit());
    weighted.add(prediction, i % 2, i % 4);
    for (int copy = 0; copy < i % 4; ++copy) repeated.add(prediction, i % 2);
  }
  EXPECT_NEAR(weighted.quality().value().loss, repeated.quality().value().loss, 1e-12);
  EXPECT_EQ(weighted.quality().value().auc, repeated.quality().value().auc);
}

TEST(Search, FindsTheBottomOfABowlAndIgnoresGainsWithinTheNoise) {
  const auto descend = [](double steepness) {
    Search search({-1, -3, -4}, {2, 3, 3}, 1e-3);
    for (std::vector<Point> points; !(points = search.propose()).empty();) {
      std::map<Point, double> losses;
      for (const Point& p : points) {
        losses[p] = 1 + steepness * (std::pow(p.dim - 5, 2) + std::pow(p.lr + 2, 2) +
                                     std::pow(p.l2 - 1, 2));
      }
      search.record(losses);
    }
    return search.best();
  };
  EXPECT_EQ(descend(0.1), (Point{2, -2, 1}));
  EXPECT_EQ(descend(1e-5), Point{});
}

TEST(EarlyStopping, KeepsEveryNewBestButWaitsOnlyForClearGains) {
  EarlyStopping stopping{.patience = 2};
  EXPECT_TRUE(stopping.record(1));
  EXPECT_FALSE(stopping.record(2));
  EXPECT_TRUE(stopping.record(0.5));
  EXPECT_TRUE(stopping.record(0.499999));
  EXPECT_FALSE(stopping.should_stop());
  EXPECT_FALSE(stopping.record(0.6));
  EXPECT_TRUE(stopping.should_stop());
}

}  // namespace
}  // namespace gradsum::train
