#pragma once

#include <gradsum/worker/run.h>

#include <future>
#include <optional>
#include <string>

#include "ps/src/node/roles.h"
#include "ps/src/standalone/server.h"
#include "worker/src/launch/participant.h"

namespace gradsum::detail {

/// A rank's server in a job that outlives faults: what gradsum-server runs, for one job.
class Hosted {
 public:
  Hosted(const RunOptions& options, ps::Roles roles, const std::string& host, int threads)
      : server_({.address = {host, 0},
                 .credentials = {options.token},
                 .threads = threads,
                 .files = ps::real_files(),
                 .frame_bytes_max = UINT64_MAX,
                 .memory_bytes_max = memory_limit(options),
                 .reserves = options.memory_bytes_max.has_value(),
                 .spill = spill_disk(options, "spill"),
                 .shared_memory = options.shared_memory,
                 .registry = timeline_registry(options, roles.rank),
                 .connections_max = 1 << 20,
                 .ended = [this, told = false](const std::optional<std::string>& failure) mutable {
                   if (!std::exchange(told, true)) ended_.set_value(failure);
                 }}) {}

  std::string address() const { return to_string(server_.address()); }
  /// Waits until its part in the job is over, and returns the failure if there was one. Only once.
  std::optional<std::string> wait() { return ended_.get_future().get(); }

 private:
  std::promise<std::optional<std::string>> ended_;
  ps::Server server_;
};

}  // namespace gradsum::detail
