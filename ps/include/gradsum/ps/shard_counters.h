#pragma once

#include <cstdint>
#include <vector>

namespace gradsum {

/// What the disk tier has done for one shard's part of a table. All are 0 without `spill`.
struct DiskCounters {
  /// The rows that are on the disk now, and the size of their file.
  std::int64_t rows = 0;
  std::int64_t file_bytes = 0;
  /// The pulled ids that needed no read, and those whose rows were on the disk.
  std::int64_t hits = 0;
  std::int64_t misses = 0;
  std::int64_t read_bytes = 0;
  std::int64_t written_bytes = 0;
  /// The time for which pulls and steps have waited for the disk.
  std::int64_t wait_ns = 0;
};

/// One shard's part of a table or parameter, and all workers' traffic with it.
struct PartCounters {
  std::int64_t rows = 0;
  /// Ids that are short of the table's min_count.
  std::int64_t waiting_ids = 0;
  std::int64_t evicted_rows = 0;
  std::int64_t memory_bytes = 0;
  std::int64_t pulled_rows = 0;
  std::int64_t pushed_rows = 0;
  /// Ids and values, without the frames around them. Ids count even where they are not sent again.
  std::int64_t pulled_bytes = 0;
  std::int64_t pushed_bytes = 0;
  /// What a table on a GPU takes there. Its memory_bytes are then the rows that are on the host.
  std::int64_t device_bytes = 0;
  DiskCounters disk{};
};

/// How one worker has held up a shard's steps. Under async none does.
struct WaitCounters {
  /// The steps that it was the last to end.
  std::int64_t steps_last = 0;
  /// The time during which another worker had ended a step and this one had not.
  std::int64_t waited_for_ns = 0;
};

struct ShardCounters {
  /// Under async, each worker's step counts as one.
  std::int64_t steps = 0;
  /// From the first worker's step arriving until all are applied: the sum, and the longest.
  std::int64_t step_ns = 0;
  std::int64_t step_ns_max = 0;
  /// The time spent summing gradients and running optimizers.
  std::int64_t apply_ns = 0;
  /// In the order of Counters::tables.
  std::vector<PartCounters> tables{};
  /// By rank.
  std::vector<WaitCounters> workers{};
};

}  // namespace gradsum
