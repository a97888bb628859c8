#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace gradsum::ps {

using Clock = std::chrono::steady_clock;

/// Paces a polling loop. MPI has no wait that sleeps, so the loop first only yields, which is quick
/// and lets other waiting ranks on the core take turns. Then it sleeps for a small share of the
/// time it has been idle, which bounds both the delay added and the processor time of an idle rank.
class Backoff {
 public:
  void reset() { idle_since_ = Clock::now(); }

  /// A transfer may only advance while both of its ends poll, so `transferring` yields for longer.
  void pause(bool transferring = false) {
    using std::chrono::microseconds;
    const Clock::time_point now = Clock::now();
    const Clock::duration idle = now - idle_since_;
    if (idle >= microseconds(transferring ? 50'000 : 2000) || now < crowded_until_) {
      std::this_thread::sleep_for(
          std::clamp<Clock::duration>(idle / 512, microseconds(1), microseconds(2000)));
      return;
    }
    std::this_thread::yield();
    // A yield to a process that never waits costs its whole time slice, whereas a thread that wakes
    // from sleep goes first. So after a slow yield, the next pauses sleep.
    const Clock::duration yielded = Clock::now() - now;
    if (yielded > microseconds(1000)) {
      crowded_until_ = now + std::min<Clock::duration>(16 * yielded, microseconds(100'000));
    }
  }

 private:
  Clock::time_point idle_since_ = Clock::now();
  Clock::time_point crowded_until_;
};

}  // namespace gradsum::ps
