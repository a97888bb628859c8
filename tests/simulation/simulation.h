#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tests/simulation/cluster.h"

namespace gradsum::simulation {

struct Verdict {
  std::optional<std::string> violation{};
  /// Otherwise wild faults have ended the job with an error, as they may.
  bool finished = false;
  std::uint64_t elections = 0;
  int dropped_workers = 0;
  int refusals = 0;
  /// It had one replica, and dropped no workers.
  bool is_plain = false;
  /// Of all that was delivered, and when.
  std::uint64_t digest = 0;
};

/// Draws a cluster, a job and faults from `seed`, runs them and checks the result.
Verdict simulate(std::uint64_t seed, Bug bug = Bug::none, bool verbose = false);

}  // namespace gradsum::simulation
