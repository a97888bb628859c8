#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "ps/src/protocol/history.h"
#include "ps/src/protocol/message.h"

// All that a shard knows but the values in its tables, in parts that each fit a frame.

namespace gradsum::ps {

/// How far a shard's steps have come.
struct StepsState {
  /// Under async, those of the worker that is furthest.
  std::uint64_t applied = 0;
  /// The consistency that the first Step asked for, and its sender, to name both if another worker
  /// differs.
  std::optional<Consistency> consistency{};
  std::int32_t first_to_step = 0;
  /// How many workers took part in the latest step. A flush's mean divides by it.
  std::int32_t contributors = 1;
};

struct ShardImage {
  StepsState steps{};
  History history{};
  /// How many steps have ended, as far as eviction goes.
  std::uint64_t clock = 0;
};

struct TableImage {
  Declare declare{};
  std::int64_t optimizer_steps = 0;
};

/// What a shard knows of one worker.
struct WorkerState {
  bool left = false;
  /// How many steps it has sent.
  std::uint64_t steps = 0;
  /// The gradients that it left with, until the others' next step takes them.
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
  WorkerState state{};
};

/// A request that waits for other workers.
struct HeldImage {
  std::int32_t worker = 0;
  std::uint64_t call = 0;
  Request request{};
};

using Image = std::variant<ShardImage, TableImage, WorkerImage, HeldImage>;

}  // namespace gradsum::ps
