#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/src/table_state.h"

namespace gradsum::detail {

/// The rows of several lookups, which come in one message from each shard. A table with a cache
/// asks for the rows that it misses by itself.
class JointPull {
 public:
  struct Part {
    TableState* table;
    /// From TableState::begin_pull.
    std::shared_ptr<LookupState> lookup;
  };

  /// Waits for the rows. Throws Error if a table is not of `job`.
  JointPull(Job& job, RecycledVector<Part> parts);

  /// Where the row of each distinct id of that part is. It holds until the next call.
  std::span<const float*> rows(std::size_t part);
  /// What Table::pull would give for that part.
  Tensor expand(std::size_t part);

 private:
  void take(const ps::Call& call);

  Job& job_;
  RecycledVector<Part> parts_;
  /// By part: the pull through a cache, or else its rows.
  RecycledVector<std::shared_ptr<FutureState>> cached_;
  RecycledVector<std::optional<DistinctRows>> fetched_;
  std::vector<const float*> cached_rows_;
};

}  // namespace gradsum::detail
