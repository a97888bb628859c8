#pragma once

#include <gradsum/worker/run.h>

#include <memory>
#include <optional>
#include <variant>

#include "worker/src/launch/participant.h"
#include "worker/src/launch/tcp_ranks.h"

// gradsum::run for the Python package, which can also find the other processes through PyTorch.

namespace gradsum::detail {

/// The name that the user has given the job, or empty.
std::string given_job_name(const std::string& option);
/// Throws Error, starting with `operation`, unless they are distinct addresses, and at least one.
void validate_servers(const std::vector<std::string>& servers, const char* operation);

/// Joins the job of this launch: through MPI if that joins the processes, and otherwise through
/// `rendezvous`, if there is one. A rank that only serves does so in this call, and gets the job's
/// exit status. `options` are valid. Throws Error if the job cannot begin.
std::variant<std::unique_ptr<Participant>, int> join_launch(
    const RunOptions& options, const std::optional<Rendezvous>& rendezvous);

/// As gradsum::run.
int run_launch(const RunOptions& options, const std::optional<Rendezvous>& rendezvous,
               const std::function<void(Worker&)>& function);

}  // namespace gradsum::detail
