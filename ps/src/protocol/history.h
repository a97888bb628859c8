#pragma once

#include <cstdint>
#include <vector>

namespace gradsum::ps {

/// A run that a later one has resumed, and the step of the checkpoint that was loaded from it.
struct Ancestor {
  std::uint64_t run = 0;
  std::uint64_t step = 0;
};

/// Whose a checkpoint is. Each job is one run, with a random id.
struct Lineage {
  std::uint64_t run = 0;
  /// The most recent first.
  std::vector<Ancestor> resumed{};
};

/// What a shard knows of its job's saves and loads. It is the same on all shards and their backups
/// once they have had the same requests.
struct History {
  Lineage lineage{};
  /// Counts the changes to the tables: steps, flushes, pieces of an assign, and loads. So two
  /// checkpoints of a run have the same rows if they have the same revision.
  std::uint64_t revision = 0;
  /// The revision that the latest load made, and that of the latest save. Both start at 0.
  std::uint64_t loaded_revision = 0;
  std::uint64_t saved_revision = 0;
  std::uint64_t loads = 0;
  bool has_saved = false;
  /// Whether the latest save or load had metadata, so that the workers need it to resume.
  bool has_metadata = false;
  /// That of the latest save to begin.
  std::uint64_t begun_revision = 0;
};

}  // namespace gradsum::ps
