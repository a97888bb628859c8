#pragma once

#include <cstdint>
#include <vector>

namespace gradsum::train {

/// Close to `x` within 2.5 of zero and logarithmic beyond, so that no outlier swamps an example.
float squash(double x);

/// Two views of a numeric feature that depend on neither its unit nor its tails: its quantile
/// bucket, with which a model can bend, and its standard score, with which it needs few rows.
class NumericFeature {
 public:
  NumericFeature() = default;
  /// `values` is a sample, not empty, of a feature that `rows` training rows have.
  NumericFeature(std::vector<double> values, std::int64_t rows);

  std::size_t buckets() const { return edges_.size() + 1; }
  /// The number of distinct values in the sample.
  std::size_t distinct() const { return distinct_; }

  std::uint64_t bucket(double value) const;
  float standard_score(double value) const { return squash((value - centre_) / spread_); }

 private:
  /// The lowest value of each bucket but the first.
  std::vector<double> edges_;
  std::size_t distinct_ = 0;
  double centre_ = 0;
  double spread_ = 1;
};

}  // namespace gradsum::train
