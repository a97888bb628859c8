#pragma once

#include <gradsum/ps/shard_counters.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "ps/src/disk/disk_tier.h"
#include "ps/src/disk/place.h"
#include "ps/src/storage/far_rows.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// One table's rows by slot, each in a cell or in the log, and their moves between the two. It pins
/// the records while rows move.
///
/// A fetch reads into vacant cells on another thread. Its rows stay in the log until it is settled,
/// which comes before anything else moves. A read or a write that fails is noted in the tier and
/// throws Error, and every row is then still at its place.
class TieredRows final : public FarRows, DiskTier::Table {
 public:
  using Slots = std::span<const std::uint32_t>;

  /// Both outlive it.
  TieredRows(DiskTier& tier, Records& records, std::size_t floats);
  TieredRows(const TieredRows&) = delete;
  TieredRows& operator=(const TieredRows&) = delete;
  ~TieredRows() override;

  std::size_t floats() const override { return cells_.floats(); }
  std::size_t window_rows() const override;
  void copy(Slots slots, float* out) const override;
  Rest begin_copy(Slots slots, float* out) const override;

  /// What the budget is charged for the rows of a table that has had so many.
  std::size_t charged_bytes(std::size_t rows, std::size_t floats) const;
  /// The memory that it takes beyond that.
  std::size_t cache_bytes() const { return cache_bytes_; }
  /// Tells the tier of a change in that.
  void recount();
  DiskCounters counters() const;
  bool has_far_rows() const { return log_.rows() > 0; }
  void count_hits(std::size_t ids) { hits_ += static_cast<std::int64_t>(ids); }

  /// For a pull: starts to read the far ones, as many as may be near together.
  RowStorage::Ticket fetch(Slots slots, bool ahead);
  /// Waits for the fetches, and puts their rows into place. It does not throw: the rows of one that
  /// has failed stay in the log.
  void settle();

  // These are as in HostStorage, and those that write need it settled.
  bool locate(Slots slots, float* absent, float** rows) const;
  void visit_far(Slots slots, const std::function<void(std::size_t, const float*)>& take) const;
  std::size_t rows_at_once() const;
  void make_room(Slots slots);
  float* new_row(std::uint32_t slot);
  void bring_near(Slots slots, bool overwritten);
  void note_push(Slots slots);
  void resize(std::size_t kept, std::span<const float> rest);
  /// For a record that is about to go.
  void drop(std::uint32_t slot);

  /// Has the disk set room aside for all rows and so many `more`. Throws Error if it is full.
  void reserve(std::size_t more);
  /// Throws Error unless the disk has room for all rows again and so many `more`, with so many
  /// floats.
  RowLog reserve_other(std::size_t floats, std::size_t more);
  /// Gives the disk back what is far more than the rows and so many `more` need.
  void shrink(std::size_t more);

 private:
  struct Fetch;

  void trim(std::size_t cells) override;
  void add_to(DiskTier::Histogram& histogram) override;
  void evict(const DiskTier::Cutoff& cutoff) override;

  bool is_small(std::size_t rows, std::size_t floats) const {
    return rows * Cells::cell_bytes_for(floats) <= tier_.small_table_bytes();
  }
  bool is_small() const { return is_small(records_.size(), floats()); }
  /// The two ways of resize(), for rows that stay in memory and for the others.
  void resize_cells(std::size_t kept, std::span<const float> rest);
  void resize_into(RowLog& other, std::size_t kept, std::span<const float> rest);
  std::size_t cache_bytes_with(std::size_t cells) const;
  /// Runs `work`, counts its time as waiting, and notes its failure.
  template <class Work>
  void on_disk(const Work& work) const;
  /// Hands over the places of a block of slots at a time, with the first one's index. Slot 0 has
  /// none.
  template <class Take>
  void for_places(Slots slots, const Take& take) const;
  /// Changes the use of the near ones.
  template <class Change>
  void change_use(Slots slots, const Change& change);
  /// The same for a pull or a push. While the table is calm it takes a sample, to save time.
  template <class Change>
  void count_use(Slots slots, const Change& change);
  std::size_t count_far(Slots slots) const;
  /// Returns true if it has evicted rows, after which there may still be no room.
  bool evict_for(std::size_t cells);
  void reserve_cells(std::size_t cells);
  /// Copies the near ones, and lists the others.
  std::vector<LogFile::Read> copy_near(Slots slots, float* out) const;
  /// Adds a vacant cell for each of the first `count` far ones, and lists the reads that fill them.
  Fetch plan(Slots slots, std::size_t count);
  void install(const Fetch& fetch, Use use);
  void settle_oldest();

  DiskTier& tier_;
  Records& records_;
  Cells cells_;
  std::shared_ptr<DiskTraffic> traffic_ = std::make_shared<DiskTraffic>();
  RowLog log_;
  /// Those that are not settled, the oldest first.
  std::deque<std::shared_ptr<Fetch>> fetches_;
  /// How many rows of the piece that is being written were far.
  std::size_t piece_far_ = 0;
  /// Whether each row is in the cell before its slot, as it is until the first eviction.
  bool cells_follow_slots_ = true;
  /// The pulls and pushes since one has met a far row or there was an eviction.
  std::uint64_t calm_calls_ = 0;
  std::size_t cache_bytes_ = 0;
  std::int64_t hits_ = 0;
  std::int64_t misses_ = 0;
  mutable std::atomic<std::int64_t> wait_ns_ = 0;
};

}  // namespace gradsum::ps
