#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/src/cache/hot_set.h"
#include "worker/src/table_pull.h"
#include "worker/src/variable.h"

namespace gradsum::detail {

/// The reading half of a table's cache: rows that were fetched in the current window.
class CachedRows {
 public:
  CachedRows(const RowSource& source, std::size_t capacity) : source_(source), slots_(capacity) {}

  /// As pull_rows, asking only for the rows that are not here. The first of a window waits until
  /// the windows before it are applied.
  std::shared_ptr<FutureState> pull(Job& job, std::shared_ptr<LookupState> lookup,
                                    TableCounters& tally);
  void forget();

 private:
  /// Waits for the last pull's rows, and keeps them. That is left to the next pull, so that what
  /// the cache holds does not depend on when futures are read.
  void keep_fetched();

  RowSource source_;
  std::uint64_t window_first_ = 0;
  HotSet slots_;
  std::vector<float> values_;
  /// The ids that the last pull asked for, and their rows.
  std::vector<std::int64_t> missed_;
  std::shared_ptr<FutureState> fetch_;
};

}  // namespace gradsum::detail
