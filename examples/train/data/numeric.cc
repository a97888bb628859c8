#include "examples/train/data/numeric.h"

#include <algorithm>
#include <cmath>

namespace gradsum::train {
namespace {

struct Run {
  double value;
  double count;
};

std::vector<Run> runs_of(const std::vector<double>& sorted) {
  std::vector<Run> runs;
  for (const double value : sorted) {
    if (runs.empty() || runs.back().value != value) runs.push_back({.value = value, .count = 0});
    ++runs.back().count;
  }
  return runs;
}

/// Buckets of about equal counts. A very common value, such as the 0 of a mostly empty column,
/// gets one to itself and leaves the others to the rest.
std::vector<double> find_edges(const std::vector<Run>& runs, double total, double buckets) {
  double rest = total;
  double rest_buckets = buckets;
  for (const Run& run : runs) {
    if (run.count <= total / buckets) continue;
    rest -= run.count;
    --rest_buckets;
  }
  const double size = rest / std::max(rest_buckets, 1.0);

  std::vector<double> edges;
  double filled = 0;
  for (const Run& run : runs) {
    if (filled > 0 && (filled >= size || run.count >= size)) {
      edges.push_back(run.value);
      filled = 0;
    }
    filled += run.count;
  }
  return edges;
}

}  // namespace

float squash(double x) {
  constexpr double knee = 2.5;
  const double size = std::abs(x);
  if (size <= knee) return static_cast<float>(x);
  return static_cast<float>(std::copysign(knee + std::log1p(std::min(size - knee, 1e3)), x));
}

NumericFeature::NumericFeature(std::vector<double> values, std::int64_t rows) {
  std::sort(values.begin(), values.end());
  const std::vector<Run> runs = runs_of(values);
  const auto total = static_cast<double>(values.size());
  state_.distinct = runs.size();
  state_.edges =
      find_edges(runs, total, std::clamp(std::cbrt(static_cast<double>(rows)), 4.0, 100.0));

  // The moments leave out the outer hundredths, unless nothing else varies.
  std::size_t tail = values.size() / 100;
  if (values[tail] == values[values.size() - 1 - tail]) tail = 0;
  const double low = std::max(values[tail], -1e150);
  const double high = std::clamp(values[values.size() - 1 - tail], low, std::max(low, 1e150));
  double mean = 0;
  for (const Run& run : runs) mean += std::clamp(run.value, low, high) * (run.count / total);
  double variance = 0;
  for (const Run& run : runs) {
    variance += std::pow(std::clamp(run.value, low, high) - mean, 2) * (run.count / total);
  }
  state_.centre = mean;
  if (variance > 0 && std::isfinite(variance)) state_.spread = std::sqrt(variance);
}

std::uint64_t NumericFeature::bucket(double value) const {
  if (state_.edges.empty()) return 0;
  // std::upper_bound branches on each comparison, and these are unpredictable.
  std::size_t first = 0;
  for (std::size_t count = state_.edges.size(); count > 1; count -= count / 2) {
    first += static_cast<std::size_t>(state_.edges[first + count / 2] <= value) * (count / 2);
  }
  return first + static_cast<std::size_t>(state_.edges[first] <= value);
}

}  // namespace gradsum::train
