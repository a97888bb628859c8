#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>

#include "ps/src/mpi/mpi_api.h"
#include "ps/src/node/node.h"

namespace gradsum::detail {

[[noreturn]] inline void abort_ranks(MPI_Comm comm) {
  std::fflush(nullptr);
  MPI_Abort(comm, 1);
  std::_Exit(1);
}

/// For waits that cannot be left half done, because MPI would go on using their memory. Once the
/// job has failed they get a little more time, and then all ranks are ended.
class Stopping {
 public:
  Stopping(ps::Node& node, MPI_Comm comm) : node_(node), comm_(comm) {}

  /// Serves the node until `done`, which resets the backoff when it makes progress.
  void serve_until(const std::function<bool(ps::Backoff&)>& done, bool transferring) {
    for (backoff_.reset();; backoff_.pause(transferring)) {
      if (node_.poll()) backoff_.reset();
      if (done(backoff_)) return;
      if (!deadline_ && node_.failure()) {
        node_.report();
        deadline_ = ps::Clock::now() + std::chrono::milliseconds(1500);
      }
      if (deadline_ && ps::Clock::now() > *deadline_) abort_ranks(comm_);
    }
  }

 private:
  ps::Node& node_;
  MPI_Comm comm_;
  ps::Backoff backoff_;
  std::optional<ps::Clock::time_point> deadline_;
};

}  // namespace gradsum::detail
