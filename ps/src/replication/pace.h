#pragma once

#include <algorithm>
#include <chrono>

#include "ps/src/net/backoff.h"
#include "ps/src/protocol/message.h"

namespace gradsum::ps {

/// The times by which workers and replicas judge each other, all from the job's timeout.
struct Pace {
  explicit Pace(Clock::duration timeout)
      : patience(timeout / 4),
        heartbeat(timeout / 16),
        grace(std::min<Clock::duration>(patience, std::chrono::seconds(1))),
        tick(grace / 10) {}

  /// How long a server may be silent.
  Clock::duration patience;
  Clock::duration heartbeat;
  /// How long a broken connection has to come back, where there is no other to turn to.
  Clock::duration grace;
  /// How often timers are looked at, and broken connections tried again.
  Clock::duration tick;
};

/// It changes nothing, so it is neither logged nor counted.
inline bool is_read(const Request& request) {
  return std::holds_alternative<Pull>(request) || std::holds_alternative<Pulls>(request) ||
         std::holds_alternative<ReadRows>(request) || std::holds_alternative<ListIds>(request) ||
         std::holds_alternative<Probe>(request) || std::holds_alternative<Heartbeat>(request) ||
         std::holds_alternative<ReadCounters>(request);
}

}  // namespace gradsum::ps
