#pragma once

#include <gradsum/worker/checkpoint.h>

#include <optional>
#include <string>

#include "ps/src/checkpoint/manifest.h"

namespace gradsum::detail {

class Job;

Checkpoint summary_of(const std::string& path, const ps::Manifest& manifest);
/// The folder as the servers are to see it. Those of this job may have another working directory.
std::string for_servers(const Job& job, const std::string& folder, const char* operation);

// Worker's calls; their contracts are there.
Checkpoint load(Job& job, const std::string& folder, const LoadOptions& options);
std::optional<Checkpoint> find_checkpoint(Job& job, const std::string& folder);

/// Fails the job unless all its standalone servers see one checkpoint folder, since they could not
/// put a final checkpoint together.
void require_shared_folder(Job& job);

}  // namespace gradsum::detail
