#pragma once

#include <optional>
#include <string>

#include "tests/simulation/workload.h"

namespace gradsum::simulation {

/// What is wrong with what the workers saw, or nothing. `end` is what the shards hold, if the job
/// has finished. It uses plain loops over the plan, and none of the library.
std::optional<std::string> find_violation(const Workload& workload, const ClusterOptions& cluster,
                                          const std::optional<Sight>& end);

}  // namespace gradsum::simulation
