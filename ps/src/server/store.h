#pragma once

#include <gradsum/core/thread_pool.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"
#include "ps/src/protocol/slice.h"

namespace gradsum::ps {

class Board;
class FileSystem;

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
  std::shared_ptr<Board> board{};
  /// Tells the two replicas of a shard apart.
  int replica = 0;
  /// The job's id in its checkpoints, which no other job has.
  std::uint64_t run = 0;
  /// Whether its server saves the tables when the job ends.
  bool saves_at_end = false;
};

/// One step's work on a store.
struct Change {
  const std::string& title;
  /// The pushes, in rank order.
  std::span<const Update* const> updates;
  /// What their sum is divided by.
  int divisor;
  const Optimizer& optimizer;
  /// The optimizer's t.
  std::int64_t step;
  /// How many steps of the job have ended with it.
  std::uint64_t clock;
};

struct Usage {
  std::int64_t rows = 0;
  /// Ids that are being counted and have no row yet.
  std::int64_t waiting_ids = 0;
  /// So far.
  std::int64_t evicted_rows = 0;
  std::int64_t memory_bytes = 0;
};

/// Where the copy of a store has got to.
struct CopyPlace {
  std::uint32_t stage = 0;
  std::uint64_t next = 0;
  /// Fixed when the stage begins, so that it ends though the store grows.
  std::optional<std::uint64_t> end{};
};

/// One shard's part of a table or parameter.
class Store {
 public:
  virtual ~Store() = default;

  /// Throws Error if the ids are not for this store.
  virtual Rows pull(const Pull& request) = 0;
  /// Throws Error if `update` could not be applied.
  virtual void check(const Update& update) const = 0;
  /// The gradients have been widened. Returns false if it has left some value as it was, because
  /// the value or its state would not have been finite.
  virtual bool apply(const Change& change) = 0;
  /// So many steps have ended.
  virtual void advance(std::uint64_t /*clock*/) {}
  /// Takes constant time.
  virtual Usage usage() const = 0;

  // See Catalog, which sets a slice's table.
  virtual std::optional<Slice> copy_out(CopyPlace& place, std::size_t bytes) const = 0;
  virtual void copy_in(const Slice& slice) = 0;
};

inline std::size_t values_in(const Update& update) {
  return update.gradients.size() + update.narrow.size();
}

void require_reply_fits(std::size_t floats, const ShardOptions& options);

/// Divides the sum of a change's pushes by its divisor. Where the sum has overflowed, which is
/// rare, it asks `add_terms` to add the same terms to zeroed doubles. Throws Error if a result does
/// not fit.
void finish_sum(const Change& change, std::span<float> sum,
                const std::function<void(std::span<double>)>& add_terms);

}  // namespace gradsum::ps
