#include "examples/train/data/codes.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradsum::train {
namespace {

/// A row's number in one column, and how far its label is from the mean.
using Observation = std::pair<double, double>;

/// For each distinct number in order, the deviation of its rows' labels, on one scale for any
/// count.
std::vector<double> effects_of(std::vector<Observation>& observations) {
  std::ranges::sort(observations);
  std::vector<double> effects;
  for (std::size_t first = 0, end = 0; first < observations.size(); first = end) {
    double sum = 0;
    for (; end < observations.size() && observations[end].first == observations[first].first; ++end)
      sum += observations[end].second;
    effects.push_back(sum / std::sqrt(static_cast<double>(end - first)));
  }
  return effects;
}

/// If the order of the effects meant nothing, the sums of eight stretches of them would make this
/// statistic chi-squared with 7 degrees of freedom, and above 20 once in 200 times.
bool follow_their_order(const std::vector<double>& effects) {
  constexpr std::size_t stretches = 8;
  const auto count = static_cast<double>(effects.size());
  double mean = 0;
  for (const double effect : effects) mean += effect / count;
  double variance = 0;
  std::array<double, stretches> sums{};
  for (std::size_t i = 0; i < effects.size(); ++i) {
    variance += std::pow(effects[i] - mean, 2) / count;
    sums.at(i * stretches / effects.size()) += effects[i] - mean;
  }
  double statistic = 0;
  for (const double sum : sums) statistic += sum * sum * stretches / count;
  return statistic > 20 * variance;
}

}  // namespace

std::vector<std::string> possible_codes(const Problem& problem, const RowStore& sample) {
  const Schema& schema = problem.learnt.schema;
  const std::vector<Column>& columns = problem.learnt.encoding.columns;
  std::vector<std::vector<Observation>> observations(columns.size());
  std::vector<bool> integers(columns.size());
  for (const Column& column : columns) integers[column.field] = column.linear;
  Splitter splitter;
  double mean = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Row row = sample[i];
    const Cells cells = split_row(row, schema.format, splitter);
    const double target =
        problem.labels.target(problem.labels.parse(cells[row.layout->label_cell.value()], row));
    mean += target / static_cast<double>(sample.size());
    for (const Column& column : columns) {
      if (!integers[column.field]) continue;
      const auto number = row.number(cells[row.layout->feature_cells[column.feature]]);
      if (number) observations[column.field].emplace_back(*number, target);
      integers[column.field] = number.value_or(0) == std::floor(number.value_or(0));
    }
  }
  std::vector<std::string> names;
  for (const Column& column : columns) {
    if (!integers[column.field]) continue;
    std::vector<Observation>& own = observations[column.field];
    for (Observation& observation : own) observation.second -= mean;
    const std::vector<double> effects = effects_of(own);
    if (effects.size() < own.size() && !follow_their_order(effects))
      names.push_back(schema.features[column.feature]);
  }
  return names;
}

}  // namespace gradsum::train
