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
  /// The reader's calls, and the checkpoints from the background.
  int readings = 0;
  int saves = 0;
  int periodic_saves = 0;
  int failed_saves = 0;
  /// It had one replica, and dropped no workers.
  bool is_plain = false;
  /// Of all that was delivered, and when.
  std::uint64_t digest = 0;
};

/// Draws a cluster, a job and faults from `seed`, runs them and checks the result.
Verdict simulate(std::uint64_t seed, Bug bug = Bug::none, bool verbose = false);

}  // namespace gradsum::simulation
