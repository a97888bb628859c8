#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace gradsum::ps {

using Clock = std::chrono::steady_clock;

/// Paces a polling loop. MPI has no wait that sleeps, so the loop first only yields, which keeps a
/// busy job quick even with more ranks than cores. Then it sleeps for a small share of the time it
/// has been idle, which bounds both the delay added and the processor time of an idle rank.
class Backoff {
 public:
  void reset() { idle_since_ = Clock::now(); }

  /// A transfer may only advance while both of its ends poll, so `transferring` yields for longer.
  void pause(bool transferring = false) const {
    using std::chrono::microseconds;
    const Clock::duration idle = Clock::now() - idle_since_;
    if (idle < microseconds(transferring ? 50'000 : 2000)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(idle / 32, microseconds(2000)));
    }
  }

 private:
  Clock::time_point idle_since_ = Clock::now();
};

}  // namespace gradsum::ps
