#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include <functional>
#include "ps/src/storage/expiry.h"
#include "ps/src/storage/row_index.h"
#include "ps/src/storage/row_store.h"

namespace gradsum::ps {

/// A few floats for each of some ids: a table's rows, or its counts. With a lifetime, each record
/// has the step of its last push behind it, and goes in the very step in which it expires. So what
/// is stored, and the memory that is charged for it, depend on the calls alone.
class Records {
 public:
  struct Options {
    std::size_t floats = 0;
    /// Whether the index saves memory at the cost of a cache miss.
    bool lean = false;
    /// An array table's height, of which this shard has its share.
    std::optional<std::int64_t> height{};
    int shards = 1;
    std::optional<std::int64_t> lifetime{};
    std::uint64_t clock = 0;
  };
  /// What is not in the records, and a replica must have too.
  struct Totals {
    /// The most records at once. Their memory stays, for later ones.
    std::uint64_t peak = 0;
    std::uint64_t expired = 0;
  };

  /// A snapshot that outlasts changes.
  class Watcher {
   public:
    virtual ~Watcher() = default;

    /// These records are about to be written or erased.
    virtual void keep(std::span<const std::uint32_t> slots) = 0;
    /// All are, and it is watching no longer.
    virtual void keep_all() = 0;
  };

  explicit Records(const Options& options);
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  ~Records() { dismiss_watchers(); }

  const RowStore& store() const { return store_; }
  std::size_t size() const { return store_.size(); }
  std::size_t floats() const { return floats_; }
  /// The memory that they take with so many `more`.
  std::size_t bytes_with(std::size_t more) const { return bytes_if(more, floats_); }
  const Totals& totals() const { return totals_; }
  void set_totals(const Totals& totals) { totals_ = totals; }

  /// Their memory with so many `more`, if each had so many floats.
  std::size_t bytes_if(std::size_t more, std::size_t floats) const;
  /// Makes each record its first `kept` floats followed by `rest`. It keeps its slot.
  void resize(std::size_t kept, std::span<const float> rest);

  /// As RowIndex::find.
  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
    index_->find(ids, slots);
  }
  /// The same for only the ids whose slots are 0. Returns how many still are.
  std::size_t find_rest(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots) const;
  /// The slot of `id`. If that is new, it was pushed at step `stamp` and its floats are not set.
  /// Records may move, and keep their slots.
  std::uint32_t insert(std::int64_t id, std::uint64_t stamp);
  /// If it is there.
  void erase(std::int64_t id);
  /// `leaving` gets the slot of each record that is erased or expires, while it still has it.
  void on_erase(std::function<void(std::uint32_t)> leaving) { leaving_ = std::move(leaving); }

  /// Comes before a write. Notes that these were pushed at step `stamp`, which is at most one past
  /// the clock.
  void touch(std::span<const std::uint32_t> slots, std::uint64_t stamp);
  /// The floats of `id`, touched, for the caller to write. `slot` is its own, or 0 if unknown.
  float* open(std::int64_t id, std::uint32_t slot, std::uint64_t stamp);
  void watch(Watcher& watcher) { watchers_.push_back(&watcher); }
  void unwatch(Watcher& watcher) { std::erase(watchers_, &watcher); }
  /// Lets the watchers keep these in one batch, before they are written or erased one by one. Slot
  /// 0 is ignored.
  void announce(std::span<const std::uint32_t> slots) const {
    for (Watcher* watcher : watchers_) watcher->keep(slots);
  }
  /// Lets them keep all, after which they watch no longer.
  void dismiss_watchers();
  /// Keeps the records where they are, for a watcher that reads them on another thread.
  std::unique_lock<std::mutex> pin() const { return std::unique_lock(moving_); }
  void mark_saved(std::uint32_t link) { store_.mark_saved(link); }

  bool expire() const { return expiry_.has_value(); }
  /// How many steps have ended.
  std::uint64_t clock() const { return clock_; }
  /// Only if they expire.
  std::uint64_t stamp(std::uint32_t slot) const {
    return stamp_at(store_.row(slot) + floats_, clock_);
  }
  /// The same from the float `behind` a record, as it was at `clock`.
  static std::uint64_t stamp_at(const float* behind, std::uint64_t clock);
  /// Drops what has expired when `clock` steps have ended, and adds those ids to `dropped`.
  void advance(std::uint64_t clock, std::vector<std::int64_t>* dropped = nullptr);

 private:
  void switch_to_array();

  std::size_t floats_;
  std::optional<Expiry> expiry_;
  RowStore store_;
  std::unique_ptr<RowIndex> index_;
  /// The entries of an ArrayIndex, and from how many records on that replaces the hash index.
  std::size_t array_entries_;
  std::size_t array_from_;
  int shards_;
  bool lean_;
  std::function<void(std::uint32_t)> leaving_;
  std::vector<Watcher*> watchers_;
  mutable std::mutex moving_;
  std::uint64_t clock_;
  Totals totals_;
};

}  // namespace gradsum::ps
