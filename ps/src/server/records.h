#pragma once

#include <memory>
#include <optional>
#include <span>

#include "ps/src/server/expiry.h"
#include "ps/src/server/row_index.h"
#include "ps/src/server/row_store.h"

namespace gradsum::ps {

/// A few floats for each of some ids: a table's rows, or its counts. With a lifetime, each record
/// has the step of its last push behind it, and goes in the very step in which it expires. So what
/// is stored, and the memory that is charged for it, depend on the calls alone.
class Records {
 public:
  enum class Index : std::uint8_t { array, hash, lean };
  struct Options {
    std::size_t floats = 0;
    Index index = Index::hash;
    /// These two are for an array.
    std::int64_t height = 0;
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

  explicit Records(const Options& options);
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;

  const RowStore& store() const { return store_; }
  std::size_t size() const { return store_.size(); }
  std::size_t floats() const { return floats_; }
  /// The memory that they take with so many `more`.
  std::size_t bytes_with(std::size_t more) const;
  const Totals& totals() const { return totals_; }
  void set_totals(const Totals& totals) { totals_ = totals; }

  /// Their memory if each had so many floats.
  std::size_t bytes_if(std::size_t floats) const;
  /// Makes each record its first `kept` floats followed by `rest`. It keeps its slot.
  void resize(std::size_t kept, std::span<const float> rest);

  /// As RowIndex::find.
  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
    index_->find(ids, slots);
  }
  /// The slot of `id`, and whether it is new, in which case it was pushed at step `stamp` and its
  /// floats are not set.
  std::pair<std::uint32_t, bool> insert(std::int64_t id, std::uint64_t stamp);
  /// If it is there.
  void erase(std::int64_t id);

  /// Notes that these were pushed at step `stamp`, which is at most one past the clock.
  void touch(std::span<const std::uint32_t> slots, std::uint64_t stamp);
  /// Inserts and touches a record that was last pushed somewhere else.
  float* restore(std::int64_t id, std::uint64_t stamp);
  void forget_changes() { store_.forget_changes(); }

  bool expire() const { return expiry_.has_value(); }
  /// How many steps have ended.
  std::uint64_t clock() const { return clock_; }
  /// Only if they expire.
  std::uint64_t stamp(std::uint32_t slot) const;
  /// Drops what has expired when `clock` steps have ended, and returns whether there was any.
  bool advance(std::uint64_t clock);

 private:
  std::size_t floats_;
  std::optional<Expiry> expiry_;
  RowStore store_;
  std::unique_ptr<RowIndex> index_;
  std::uint64_t clock_;
  Totals totals_;
};

}  // namespace gradsum::ps
