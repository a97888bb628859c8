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
  JointPull(Job& job, std::vector<Part> parts);

  /// Where the row of each distinct id of that part is. It holds until the next call.
  std::span<const float*> rows(std::size_t part);
  /// What Table::pull would give for that part.
  Tensor expand(std::size_t part);

 private:
  Job& job_;
  std::vector<Part> parts_;
  /// By part: the pull through a cache, or null and the part's place in the messages.
  std::vector<std::shared_ptr<FutureState>> cached_;
  std::vector<std::size_t> places_;
  std::shared_ptr<const ps::Call> call_;
  std::vector<const float*> rows_;
  std::vector<ps::Array<float>> widened_;
};

}  // namespace gradsum::detail
