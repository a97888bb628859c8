#pragma once

#include <gradsum/worker/checkpoint.h>

#include <optional>
#include <string>

namespace gradsum::detail {

class Job;

// Worker's calls; their contracts are there.
void save(Job& job, const std::string& folder, const SaveOptions& options);
Checkpoint load(Job& job, const std::string& folder);
std::optional<Checkpoint> find_checkpoint(Job& job, const std::string& folder);

}  // namespace gradsum::detail
