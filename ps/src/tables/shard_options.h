#pragma once

#include <cstdint>
#include <memory>

#include "core/src/fail.h"
#include "ps/src/disk/spill_options.h"
#include "ps/src/storage/memory_storage.h"

namespace gradsum::ps {

class CounterRegistry;
class FileSystem;
class ReadCache;

/// A shard's place in the job and what it works with.
struct ShardOptions {
  int shard = 0;
  int shards = 1;
  int workers = 1;
  ThreadPool* pool = nullptr;
  BufferPool buffers{};
  /// Where checkpoints go. With none, they are refused.
  std::shared_ptr<FileSystem> files{};
  /// For its tables and parameters together. A declaration, an assign or a Reserve past it is
  /// refused; a step that was not reserved fails the job.
  std::size_t memory_bytes_max = SIZE_MAX;
  /// A pull of more is refused.
  std::size_t reply_bytes_max = SIZE_MAX;
  /// About how much of a checkpoint is written or read for one request.
  std::size_t slice_bytes = std::size_t{32} << 20;
  /// Whether workers are told to reserve the memory for their pushes.
  bool reserves = false;
  /// Where other threads can read its counters, or null.
  std::shared_ptr<CounterRegistry> registry{};
  /// Tells the two replicas of a shard apart.
  int replica = 0;
  /// The epoch in which this copy of the shard was begun.
  std::uint64_t epoch = 0;
  /// The job's id in its checkpoints, which no other job has.
  std::uint64_t run = 0;
  /// Whether its server saves the tables when the job ends.
  bool saves_at_end = false;
  /// Shares a load's reads with the other shards of its process, or is null.
  std::shared_ptr<ReadCache> reads{};
  /// The memory for pulled rows, which may be shared with workers.
  BufferPool replies = buffers;
  MakeStorage make_storage = make_memory_storage;
  /// As in Declared.
  std::uint64_t save_interval_ms = 0;
  /// Whether a save in the background gets a thread. Otherwise it moves when it is asked about.
  bool save_thread = true;
  /// With a disk, that takes the rows for which `memory_bytes_max` has no room.
  SpillOptions spill{};
};

inline void require_reply_fits(std::size_t floats, const ShardOptions& options) {
  if (floats <= options.reply_bytes_max / sizeof(float)) return;
  fail("pull: a server's limit for one reply is {} bytes, and this needs {}",
       options.reply_bytes_max, floats * sizeof(float));
}

}  // namespace gradsum::ps
