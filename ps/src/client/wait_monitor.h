#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ps/src/protocol/message.h"

namespace gradsum::ps {

/// Tells the dead from the late while a worker waits for one call. The shards that have not
/// answered are probed eight times in a timeout. Each says which workers it waits for and how many
/// messages it has had from them, and a live worker's heartbeats keep that number growing.
class WaitMonitor {
 public:
  using Duration = std::chrono::nanoseconds;

  /// Workers that one shard waits for.
  struct Absence {
    int shard = 0;
    std::vector<int> workers{};
    /// Whether none of them has ever sent it anything.
    bool unheard = true;
    /// Whether the timeout has passed for one of them. Otherwise it is about to.
    bool overdue = false;
  };

  /// The call has been waited for so long already, which does not count.
  WaitMonitor(Duration timeout, Duration waited) : timeout_(timeout), latest_(waited) {}

  /// Takes how long the call has been waited for, and returns whether to probe now.
  bool advance(Duration waited);
  void note(int shard, const Waiting& answer);

  /// How long it has watched, less the time in which this process was frozen or busy itself.
  Duration watched() const { return watched_; }

  // These look at the `shards` that have not answered the call.

  /// Those that have given no reason for the wait for a whole timeout. If some of them are silent
  /// altogether, only those.
  std::vector<int> stalled_shards(std::span<const int> shards) const;
  /// The workers that some shard has not heard from for a timeout, or nearly so.
  Absence silent_workers(std::span<const int> shards) const;
  /// All that the shards wait for, ascending.
  std::vector<int> late_workers(std::span<const int> shards) const;

 private:
  struct Sign {
    std::uint64_t messages = 0;
    /// The earliest at which the last of them can have come.
    Duration time{};
  };

  struct Report {
    Duration answered{};
    /// When it last named some worker that it waits for.
    Duration explained{};
    std::map<int, Sign> workers{};
  };

  Duration interval() const { return timeout_ / 8; }
  /// Null unless the shard has answered lately.
  const Report* recent(int shard) const;

  Duration timeout_;
  Duration latest_;
  Duration watched_{};
  Duration probed_{};
  std::map<int, Report> reports_;
};

}  // namespace gradsum::ps
