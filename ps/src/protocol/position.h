#pragma once

#include <cstdint>
#include <vector>

#include "ps/src/protocol/history.h"

namespace gradsum::ps {

/// How far one replica of a shard has got when its job has ended. Shards can stand a step apart
/// then, since a worker may die between telling one and telling the next.
struct Position {
  struct Worker {
    /// The steps that the shard has accepted from it.
    std::uint64_t steps = 0;
    /// Whether the shard also has its next step, and was not told to commit that.
    bool staged = false;
    bool dismissed = false;
    /// As in WorkerState.
    std::uint64_t assigns = 0;
    bool assigning = false;
  };

  int shard = 0;
  int replica = 0;
  bool backup = false;
  /// A load that it has begun counts as done.
  History history{};
  std::uint32_t tables = 0;
  std::vector<Worker> workers{};
};

}  // namespace gradsum::ps
