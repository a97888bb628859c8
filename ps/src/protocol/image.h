#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "ps/src/protocol/history.h"
#include "ps/src/protocol/message.h"

// All that a shard knows but the values in its tables, in parts that each fit a frame.

namespace gradsum::ps {

struct ShardImage {
  std::uint64_t steps_applied = 0;
  /// That of the first step, and whose that was.
  std::optional<Consistency> consistency{};
  std::int32_t first_to_step = 0;
  std::int32_t contributors = 1;
  History history{};
};

struct TableImage {
  Declare declare{};
  std::int64_t optimizer_steps = 0;
};

/// Where one worker stands.
struct Standing {
  bool left = false;
  /// How many it has sent.
  std::uint64_t steps = 0;
  /// What it left with, until the next step.
  Step last{};
  std::optional<Stage> staged{};
  /// Why it was expelled, if it was.
  std::optional<std::string> expulsion{};
  /// It leaves as soon as its held steps are applied.
  bool dismissed = false;
  /// What it has flushed and is not applied yet.
  Step flushed{};
  /// How many pieces of assigns it has sent, and whether the latest was not its assign's last.
  std::uint64_t assigns = 0;
  bool assigning = false;
};

struct WorkerImage {
  std::int32_t worker = 0;
  Standing standing{};
};

/// A request that waits for other workers.
struct HeldImage {
  std::int32_t worker = 0;
  std::uint64_t call = 0;
  Request request{};
};

using Image = std::variant<ShardImage, TableImage, WorkerImage, HeldImage>;

}  // namespace gradsum::ps
