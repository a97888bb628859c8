#pragma once

#include <algorithm>
#include <chrono>

#include "ps/src/system/backoff.h"

namespace gradsum::ps {

/// The times by which workers and replicas judge each other, all from the job's timeout.
struct Timeouts {
  explicit Timeouts(Clock::duration timeout)
      : silence(timeout / 4),
        heartbeat(timeout / 16),
        grace(std::min<Clock::duration>(silence, std::chrono::seconds(1))),
        tick(std::max<Clock::duration>(grace / 10, std::chrono::milliseconds(1))) {}

  /// How long a server may be silent.
  Clock::duration silence;
  Clock::duration heartbeat;
  /// How long a broken connection has to come back, where there is no other to turn to.
  Clock::duration grace;
  /// How often timers are looked at, and broken connections tried again.
  Clock::duration tick;
};

}  // namespace gradsum::ps
