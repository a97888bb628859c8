#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/ps/table_options.h>

#include <optional>
#include <span>
#include <vector>

namespace gradsum::detail {

class Job;

/// A worker's copy of a replicated parameter, on the parameter's device. Every worker applies the
/// same sums by the servers' rules, so all hold the bits that a server would.
struct ReplicatedParameter {
  explicit ReplicatedParameter(const ParameterOptions& declared);

  /// A copy.
  Tensor values() const;

  /// With the learning rate of the moment.
  ParameterOptions options;
  /// One row: the values, and then their state.
  Tensor storage;
  std::int64_t optimizer_steps = 0;

  // This worker's part in the step that is ending.
  Tensor gradient;
  std::optional<double> lr;
};

/// For each place in `own`, the learning rate of the first member that has set one. Collective.
std::vector<std::optional<double>> agreed_lrs(Job& job, std::span<const std::optional<double>> own);

/// Collective, unless there are no replicas.
void step_replicas(Job& job, std::span<ReplicatedParameter* const> replicas);

}  // namespace gradsum::detail
