#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/src/table_state.h"

namespace gradsum::detail {

/// The rows of several lookups, which come in one message from each shard. A table with a cache
/// asks for the rows that it misses by itself, and those on GPUs exchange theirs together.
class JointPull {
 public:
  struct Part {
    TableState* table;
    /// From TableState::begin_pull.
    std::shared_ptr<LookupState> lookup;
  };

  /// Waits for the rows. Throws Error if a table is not of `job`.
  JointPull(Job& job, RecycledVector<Part> parts);

  /// For a table on the host: where the row of each distinct id of that part is. It holds until the
  /// next call.
  std::span<const float*> rows(std::size_t part);
  /// For a lookup on a GPU: those rows, on its stream, perhaps with room for more.
  Tensor rows_on_gpu(std::size_t part);
  /// What Table::pull would give for that part. `out` is as for FutureState::get.
  Tensor expand(std::size_t part, const Tensor& out = {});

 private:
  void pull_from_gpus();
  void ask_shards();
  void take(const ps::Call& call);

  Job& job_;
  RecycledVector<Part> parts_;
  /// By part: the rows from a table on a GPU, or the pull through a cache, or else its rows. The
  /// first is empty if no part has them.
  std::vector<Tensor> direct_;
  RecycledVector<std::shared_ptr<FutureState>> cached_;
  RecycledVector<std::optional<DistinctRows>> fetched_;
  std::vector<const float*> cached_rows_;
};

}  // namespace gradsum::detail
