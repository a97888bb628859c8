#pragma once

#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ps/src/protocol/array.h"

// One worker leads a save or a load while the others wait, so no step is under way. Long work goes
// in slices, each with an answer, so that the usual deadline holds for tables of any size. A save
// in the background needs that only for its start: the shards then finish it by themselves.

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
  std::uint64_t step = 0;
  Array<char> metadata{};
  /// It is one of those that the servers ask for at an interval. Only the lowest worker's counts.
  bool periodic = false;
};

/// What the first shard has settled about a save.
struct SavePlan {
  /// No other save has it.
  std::uint64_t id = 0;
  std::uint64_t number = 0;
  /// Its place in its chain: 0 for a full one.
  std::uint32_t link = 0;
  /// The checkpoint that it rests on, and the places in that manifest of the files to verify,
  /// because checkpoints that do without them are about to be pruned.
  std::string base{};
  Array<std::uint32_t> doubted{};
};

/// What only the workers know of a table or parameter.
struct HeldByWorkers {
  std::uint32_t table = 0;
  std::optional<double> lr{};
  /// These two are for a replicated parameter: its values, and then their state.
  std::int64_t optimizer_steps = 0;
  Array<float> replica{};
};

/// Starts writing a shard's file. Only the first shard gets what the workers hold. Answered by
/// SaveState.
struct WritePart {
  std::string folder{};
  SavePlan plan{};
  std::vector<HeldByWorkers> held_by_workers{};
  /// Whether the job goes on meanwhile.
  bool background = false;
  /// For a periodic save: it starts once the sender's step of this number has been applied.
  std::optional<std::uint64_t> after_step{};
  /// And what it lacks that only the worker knows of, if anything.
  std::string lacks{};
};

/// Answered by SaveState, after the next slice of a save that has no thread. The first shard is
/// done when it has published the checkpoint.
struct FollowSave {
  std::uint64_t id = 0;
  /// Whether all other shards are done.
  bool others_done = false;
};

/// Stops a save unless it is done. The first shard removes its files. Answered by SaveState.
struct AbandonSave {
  std::uint64_t id = 0;
  std::string reason{};
  /// As in SaveState.
  bool lost = false;
};

/// Starts checking the shard's share of the files of the checkpoint that Found described.
struct VerifyPart {
  std::string path{};
  std::uint64_t checksum = 0;
  /// For the first so many variables: the optimizer to start afresh, in place of the saved one.
  std::vector<Optimizer> fresh{};
};

/// Starts replacing the shard's tables with the verified ones. Trouble fails the job.
struct RestorePart {};

/// Asks for the next slice of either.
struct NextSlice {};

/// Shows whether standalone servers share their folder: the first shard marks it, all look for the
/// mark, and the first clears it. Answered by Progress, which is not done if no mark could be made.
struct CheckFolder {
  enum class Phase : std::uint8_t { mark, look, clear };

  Phase phase = Phase::mark;
};

using CheckpointRequest = std::variant<FindCheckpoint, OpenSave, WritePart, FollowSave, AbandonSave,
                                       VerifyPart, RestorePart, NextSlice, CheckFolder>;

/// Both are empty if there is no checkpoint that a load would take.
struct Found {
  std::string path{};
  Array<char> manifest{};
  /// A sentence on a later one that was passed over, if there is one.
  std::string passed_over{};
};

struct SaveOpened {
  SavePlan plan{};
  /// No save is open, because another job has the folder's lock or a periodic one is not the
  /// sender's to make.
  bool busy = false;
};

/// How far some long work has come.
struct Extent {
  std::uint64_t bytes = 0;
  std::uint64_t bytes_total = 0;
};

struct SaveState {
  bool done = false;
  /// Why it will never be.
  std::optional<std::string> failure{};
  /// Whether that is damage to a file that it rests on, or the loss of the replica that had it.
  bool base_damaged = false;
  bool lost = false;
  /// Trouble that did not spoil the save.
  std::string warning{};
  Extent extent{};
};

struct Progress {
  bool done = false;
  Extent extent{};
  /// When the first shard has restored: the replicated parameters, by ascending table number.
  std::vector<Array<float>> replicas{};
};

}  // namespace gradsum::ps
