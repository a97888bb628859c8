#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/disk/cells.h"
#include "ps/src/disk/fetcher.h"
#include "ps/src/disk/row_log.h"
#include "ps/src/disk/spill_options.h"
#include "ps/src/storage/memory_budget.h"

namespace gradsum::ps {

/// What the spilling tables of one shard share: the memory for their rows, and the choice of the
/// rows that leave it.
///
/// The budget is charged for indexes and buffers, which depend on the calls alone, so replicas
/// agree on refusals. Rows get what is left. When that is full, a round of eviction writes the
/// least used eighth of all tables' rows to their logs.
class DiskTier {
 public:
  /// The bytes of cells, by their score.
  using Histogram = std::array<std::size_t, Use::scores>;
  /// The rows that a round evicts: those below `score`, and a share of those at it.
  struct Cutoff {
    std::size_t score;
    double share;
    bool spares_awaited;
    bool halves_heat;
  };

  class Table {
   public:
    virtual ~Table() = default;

    /// Gives back the memory of cells that it no longer has, but for so many.
    virtual void trim(std::size_t cells) = 0;
    virtual void add_to(Histogram& histogram) = 0;
    virtual void evict(const Cutoff& cutoff) = 0;
  };

  /// `budget` outlives it.
  DiskTier(const SpillOptions& options, MemoryBudget& budget);
  DiskTier(const DiskTier&) = delete;
  DiskTier& operator=(const DiskTier&) = delete;
  ~DiskTier() { budget_.set_cache(nullptr); }

  void add(Table& table) { tables_.push_back(&table); }
  void remove(Table& table) { std::erase(tables_, &table); }
  LogSpace& logs() { return logs_; }
  std::future<void> fetch(std::function<void()> read);

  /// What the budget is charged for buffers.
  std::size_t reserve_bytes() const { return reserve_.bytes(); }
  /// A table with no more rows than fit this stays in memory and has no file.
  std::size_t small_table_bytes() const { return logs_.segment_bytes / 16; }
  std::size_t window_bytes() const;
  /// The memory that all rows may take now.
  std::size_t cache_bytes_max() const;

  /// A table's rows now take `after` bytes, and not `before`.
  void recount(std::size_t before, std::size_t after) { cache_bytes_ += after - before; }
  void count_uses(std::size_t uses) { uses_ += uses; }
  bool has_room(std::size_t bytes) const { return cache_bytes_ + bytes <= cache_bytes_max(); }
  /// Makes room for so many more `cells` of one table, for which it grows by `growth()` bytes.
  /// Returns true if it has evicted rows, after which there may still be no room.
  bool make_room(Table* table, std::size_t cells, const std::function<std::size_t()>& growth);

  /// The first read or write that has failed, and how many have. Any thread may call these.
  std::optional<std::string> failure() const;
  std::uint64_t failures() const { return failures_; }
  void note_failure(const std::string& reason);

 private:
  /// When the budget has less room.
  void fit();
  /// Returns false if there is nothing to evict.
  bool evict(std::size_t bytes_min);

  SpillOptions options_;
  MemoryBudget& budget_;
  MemoryBudget::Share reserve_;
  LogSpace logs_;
  std::vector<Table*> tables_;
  std::size_t cache_bytes_ = 0;
  /// The budget's use when the heap's free pages were last given back.
  std::size_t used_at_trim_ = 0;
  /// The bytes of rows that were pulled or pushed since heat was last halved.
  std::size_t uses_ = 0;
  std::atomic<std::uint64_t> failures_ = 0;
  std::once_flag failing_;
  std::string failure_;
  Fetcher fetcher_;
};

}  // namespace gradsum::ps
