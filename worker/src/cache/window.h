#pragma once

#include <cstdint>

#include "worker/src/job.h"

// Under stale:N, caches cut the steps into windows of N + 1, the same on every worker. Gradients
// that were held back leave with a window's last step. Rows are fetched once that step of all
// workers is applied, and serve until the next window ends. So a row has every gradient of the
// earlier windows, and what it can lack is the at most N steps that its own window has ended.

namespace gradsum::detail {

/// The one that the worker's current step is in.
struct Window {
  explicit Window(const Job& job)
      : length(job.slack() + 1), past(job.steps() % length), first(job.steps() - past) {}

  std::uint64_t last() const { return first + length - 1; }

  std::uint64_t length;
  /// How many of its steps the worker has ended.
  std::uint64_t past;
  /// As Step::number.
  std::uint64_t first;
};

}  // namespace gradsum::detail
