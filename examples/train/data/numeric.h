#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace gradsum::train {

/// Close to `x` within 2.5 of zero and logarithmic beyond, so that no outlier swamps an example.
float squash(double x);

/// Two views of a numeric feature that depend on neither its unit nor its tails: its quantile
/// bucket, with which a model can bend, and its standard score, with which it needs few rows.
class NumericFeature {
 public:
  struct State {
    /// The lowest value of each bucket but the first.
    std::vector<double> edges{};
    std::size_t distinct = 0;
    double centre = 0;
    double spread = 1;
  };

  NumericFeature() = default;
  explicit NumericFeature(State state) : state_(std::move(state)) {}
  /// `values` is a sample, not empty, of a feature that `rows` training rows have.
  NumericFeature(std::vector<double> values, std::int64_t rows);

  const State& state() const { return state_; }
  std::size_t buckets() const { return state_.edges.size() + 1; }
  /// The number of distinct values in the sample.
  std::size_t distinct() const { return state_.distinct; }

  std::uint64_t bucket(double value) const;
  float standard_score(double value) const {
    return squash((value - state_.centre) / state_.spread);
  }

 private:
  State state_;
};

}  // namespace gradsum::train
