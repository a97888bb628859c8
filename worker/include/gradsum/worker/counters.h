#pragma once

#include <gradsum/ps/shard_counters.h>

#include <cstdint>
#include <string>
#include <vector>

// Counts are since the job began. A load does not restore them.

namespace gradsum {

/// What one worker has done with a table. The deduplication ratio is ids over distinct.
struct TableCounters {
  std::string name{};
  std::int64_t pulled_ids = 0;
  std::int64_t pulled_distinct = 0;
  std::int64_t pushed_ids = 0;
  std::int64_t pushed_distinct = 0;
  /// Of pulled_distinct, those that the worker's cache served.
  std::int64_t cache_hits = 0;
  /// Of pulled_distinct, those whose rows had been fetched ahead.
  std::int64_t prefetch_hits = 0;
};

struct Counters {
  /// Tables and parameters, in the order of their declaration.
  std::vector<TableCounters> tables{};
  std::vector<ShardCounters> shards{};
};

}  // namespace gradsum
