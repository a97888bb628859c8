#pragma once

#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ps/src/protocol/array.h"

// One worker leads a save or a load while the others wait, so no step is under way. Long work goes
// in slices, each answered by Progress, so that the usual deadline holds for tables of any size.

namespace gradsum::ps {

/// Answered by Found.
struct FindCheckpoint {
  std::string folder{};
};

/// To the first shard. Answered by SaveOpened.
struct OpenSave {
  std::string folder{};
  bool incremental = false;
  std::uint32_t keep = 2;
};

/// What only the workers know of a table or parameter.
struct HeldByWorkers {
  std::uint32_t table = 0;
  std::optional<double> lr{};
  /// These two are for a replicated parameter: its values, and then their state.
  std::int64_t optimizer_steps = 0;
  Array<float> replica{};
};

/// Starts writing a shard's file. Only the first shard gets what the workers hold.
struct WritePart {
  std::string folder{};
  std::uint64_t number = 0;
  bool incremental = false;
  std::vector<HeldByWorkers> held_by_workers{};
};

/// To the first shard, when all files are written. Answered by Progress.
struct PublishSave {
  std::uint64_t step = 0;
  Array<char> metadata{};
};

/// To the first shard, to remove what a failed save has written. Answered by Progress.
struct AbandonSave {};

/// Starts checking the shard's share of the files of the checkpoint that Found described.
struct VerifyPart {
  std::string path{};
  std::uint64_t checksum = 0;
  /// For the first so many variables: the optimizer to start afresh, in place of the saved one.
  std::vector<Optimizer> fresh{};
};

/// Starts replacing the shard's tables with the verified ones. Trouble fails the job.
struct RestorePart {};

/// Asks for the next slice of what was started.
struct NextSlice {};

/// Shows whether standalone servers share their folder: the first shard marks it, all look for the
/// mark, and the first clears it. Answered by Progress, which is not done if no mark could be made.
struct CheckFolder {
  enum class Phase : std::uint8_t { mark, look, clear };

  Phase phase = Phase::mark;
};

using CheckpointRequest =
    std::variant<FindCheckpoint, OpenSave, WritePart, PublishSave, AbandonSave, VerifyPart,
                 RestorePart, NextSlice, CheckFolder>;

/// Both are empty if there is no checkpoint that a load would take.
struct Found {
  std::string path{};
  Array<char> manifest{};
  /// A sentence on a later one that was passed over, if there is one.
  std::string passed_over{};
};

struct SaveOpened {
  std::uint64_t number = 0;
  bool incremental = false;
  /// The checkpoint that the increment rests on, if others will be pruned in its favour. It has to
  /// be verified first.
  std::optional<VerifyPart> base{};
  /// Another job has the folder's lock, and no save is open.
  bool busy = false;
};

struct Progress {
  bool done = false;
  /// Trouble that did not spoil the save.
  std::string warning{};
  /// When the first shard has restored: the replicated parameters, by ascending table number.
  std::vector<Array<float>> replicas{};
};

}  // namespace gradsum::ps
