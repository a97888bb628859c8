#pragma once

#include <gradsum/core/thread_pool.h>
#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <gradsum/ps/shard_counters.h>
#include "core/src/memory.h"
#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/row_block.h"
#include "ps/src/storage/memory_budget.h"

namespace gradsum::ps {

/// What the tables of one shard share.
struct StorageContext {
  int shards = 1;

  ThreadPool* pool = nullptr;
  BufferPool buffers{};
  MemoryBudget budget{SIZE_MAX};
  /// Room for one call's work, so that no table keeps memory for the size of its batches.
  std::vector<std::uint32_t> slots{};
  std::vector<float*> addresses{};
  std::vector<std::int64_t> evicted{};
  /// The GPU memory that the tables' rows have taken.
  std::size_t gpu_bytes = 0;
};

/// One step's gradient of a table, summed over the workers.
struct RowGradients {
  /// Distinct.
  std::span<const std::int64_t> ids;
  cpu::GradientRows values{};
  /// With a min_count, how often each id was pushed. Empty stands for once each.
  std::span<const std::uint16_t> counts{};
  /// As read() has left them, or empty.
  std::span<const std::uint32_t> slots{};
};

/// How a gradient is to be applied.
struct UpdateRule {
  const Optimizer& optimizer;
  /// The optimizer's t.
  std::int64_t step;
  /// How many steps of the job have ended with this one.
  std::uint64_t clock;
};

struct Usage {
  std::int64_t rows = 0;
  /// Ids that are being counted and have no row yet.
  std::int64_t waiting_ids = 0;
  std::int64_t memory_bytes = 0;
  TableTotals totals{};
  std::int64_t device_bytes = 0;
  DiskCounters disk{};
};

class GpuRows;
class Stash;

/// A table's rows, or its counts, as they were when it was taken. With a stash, it keeps a row's
/// old value there on the first later write, so it costs what changes and not a second table. One
/// other thread may then read it, and it may outlive its storage. Without one, it must end before
/// the next write.
///
/// Each row has a place, which stays the same for as long as the row exists. So a walk may also go
/// on through a later snapshot: it then meets every row that has existed throughout.
class Snapshot {
 public:
  enum class Detail : std::uint8_t { ids, values, everything };

  virtual ~Snapshot() = default;

  /// How many ids it has.
  virtual std::size_t size() const = 0;
  /// Places are from 0 up to this.
  virtual std::uint64_t end() const = 0;
  /// The next `count` ids from `place` on, or all that are left. It moves `place` past them.
  /// Throws Error if the stash has lapsed.
  virtual RowBlock next(std::uint64_t& place, std::size_t count, Detail detail) = 0;
  /// What lies before `place` will not be asked for again.
  virtual void release(std::uint64_t /*place*/) {}
};

/// Where one shard keeps one table. Calls take a batch of ids that the table can have, and no
/// pointer to a row leaves it. An id has a row, a count or neither. Calls that would pass the
/// context's budget throw Error.
class RowStorage {
 public:
  /// Says whether the rows that were asked for are at hand. It is empty if they were at once.
  /// With `wait` it returns only when they are, or when a read has failed.
  using Ticket = std::function<bool(bool wait)>;
  enum class Absent : std::uint8_t { first_values, zeros };
  struct Selection {
    /// The counts, and not the rows.
    bool counts = false;
    /// What a save of this link has: see mark_saved().
    std::uint32_t link = 0;
    /// It outlives the snapshot. A storage on a GPU takes none.
    Stash* stash = nullptr;
  };

  virtual ~RowStorage() = default;

  /// Null unless it is on a GPU.
  virtual GpuRows* on_gpu() { return nullptr; }

  /// Starts to bring rows near, if they can be far. The other calls wait for any that are not.
  /// `slots` is empty or as for read(). Nobody waits yet for rows that are fetched `ahead`.
  virtual Ticket prefetch(std::span<const std::int64_t> /*ids*/, std::span<std::uint32_t> /*slots*/,
                          bool /*ahead*/) {
    return {};
  }
  /// Writes each id's values to `out`, and stores nothing. Threads may call it together.
  ///
  /// `slots` has a number for each id, which spares a search: 0, or what an earlier call has left
  /// there. Those hold until some row is evicted or erased.
  virtual void read(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
                    Absent absent, float* out) = 0;
  /// Says that the rows of these slots will soon be updated. About `bytes_max` may be fetched.
  virtual void warm(std::span<const std::uint32_t> /*slots*/, std::size_t /*bytes_max*/) {}
  /// As read(), with the state, which for an absent row is the first of `optimizer`.
  virtual RowBlock get(const Array<std::int64_t>& ids, const Optimizer& optimizer) = 0;
  /// Counts, admits and updates. Returns false if it has left some value as it was, because the
  /// value or its state would not have been finite.
  virtual bool update(const RowGradients& gradients, const UpdateRule& rule) = 0;
  /// Overwrites or makes what `block` has. A new row without state gets the first of `optimizer`.
  virtual void put(const RowBlock& block, const Optimizer& optimizer) = 0;
  /// Drops the rows and counts that these distinct ids have.
  virtual void erase(std::span<const std::int64_t> ids) = 0;
  /// Evicts what has expired when so many steps have ended. Returns the ids that have lost their
  /// rows, until the next call on any table of the shard. A storage on a GPU returns none, since
  /// nobody keeps its slots or its rows.
  virtual std::span<const std::int64_t> advance(std::uint64_t clock) = 0;

  virtual std::unique_ptr<Snapshot> snapshot(Selection selection) = 0;
  /// A checkpoint is a chain of links. Link 0 has everything, and each other what was made or
  /// written since the link before it was saved. This notes that `link` has been saved now, in
  /// place of all from that number on.
  virtual void mark_saved(std::uint32_t link) = 0;
  /// Gives every row the first state of `optimizer`.
  virtual void restart_state(const Optimizer& optimizer) = 0;

  /// Takes constant time, once a GPU has done its updates.
  virtual Usage usage() const = 0;
  /// For a replica that has caught up.
  virtual void set_totals(const TableTotals& totals) = 0;
  /// By how many bytes it would grow with so many more rows and counts.
  virtual std::size_t growth_for(std::size_t rows, std::size_t counts) const = 0;
  /// The most by which it can grow through pushes of these distinct ids, in any later steps.
  virtual std::size_t growth_for(std::span<const std::int64_t> ids) const = 0;
  /// By how much it would grow with the state of `optimizer`.
  virtual std::size_t growth_for(const Optimizer& optimizer) const = 0;

  // These are for a storage with a file. They throw Error if its disk is full.
  /// Sets room aside for so many more rows, or for pushes of these distinct ids.
  virtual void reserve_disk(std::size_t /*rows*/) {}
  virtual void reserve_disk(std::span<const std::int64_t> /*ids*/) {}
  /// Tries whether restart_state() would find room, with so many `more` rows.
  virtual void try_disk(const Optimizer& /*optimizer*/, std::size_t /*more*/) {}
  /// Grows its file for a load of so many rows, whose file will take its place.
  virtual void reserve_disk_for_load(const Optimizer& /*optimizer*/, std::size_t /*rows*/) {}
  /// Gives back what is far more than its rows and so many `more` need.
  virtual void shrink_disk(std::size_t /*more*/) {}
};

/// Makes an empty storage, for a table that begins when `clock` steps have ended. The context
/// outlives it.
using MakeStorage = std::function<std::unique_ptr<RowStorage>(
    const TableOptions& table, std::uint64_t clock, StorageContext& context)>;

}  // namespace gradsum::ps
