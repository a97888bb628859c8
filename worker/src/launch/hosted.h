#pragma once

#include <gradsum/worker/run.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>

#include "ps/src/node/roles.h"
#include "ps/src/standalone/server.h"

namespace gradsum::detail {

/// A rank's server in a job that outlives faults: what gradsum-server runs, for one job.
class Hosted {
 public:
  Hosted(const RunOptions& options, ps::Roles roles, const std::string& host,
         const std::string& token, int threads);

  std::string address() const { return to_string(server_.address()); }
  /// Waits until its part in the job is over, and returns the failure if there was one.
  std::optional<std::string> wait();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool ended_ = false;
  std::optional<std::string> failure_;
  ps::Server server_;
};

}  // namespace gradsum::detail
