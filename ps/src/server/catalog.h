#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/server/memory_budget.h"
#include "ps/src/server/reservations.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// A shard's tables and parameters, by number. Calls that throw Error have changed nothing, except
/// apply() and reset(), which can run out of memory or find that a sum or an update overflows.
class Catalog {
 public:
  struct Entry {
    /// With the learning rate of the moment.
    Declaration declaration;
    std::string title;
    /// A TableStore or a ParameterStore, as the declaration says.
    std::unique_ptr<Store> store;
    std::int64_t optimizer_steps = 0;
    std::vector<const Update*> pushes{};
  };

  /// `options` outlives the catalog.
  explicit Catalog(const ShardOptions& options)
      : options_(options), budget_(options.memory_bytes_max) {}

  void declare(const Declare& request);
  /// Drops the variables from `table` on, if there are any.
  void retract(std::uint32_t table);
  Rows pull(const Pull& request);
  RowSets pull(const Pulls& request);
  ListedIds list_ids(const ListIds& request);
  StoredRows read_rows(const ReadRows& request);
  void assign(const Assign& request);
  void redefine(const Redefine& request);
  void check(const Step& step) const;
  /// Checked steps in rank order. A mean divides by `workers`. `clock` is how many steps the job
  /// has ended with these; it is the same on all shards in sync. Without one they are late
  /// gradients of earlier steps, and the optimizers do not count another.
  void apply(std::span<const Step* const> steps, int workers, std::optional<std::uint64_t> clock);
  /// The learning rates by table, as of the last step that set one. Empty before that.
  const Array<double>& rates() const { return rates_; }

  /// See Reserve.
  void reserve(int worker, const Reserve& request);
  /// Gives back what `worker` has reserved for the steps before `step`.
  void release(int worker, std::uint64_t step);
  void release_ticket(int worker, std::uint64_t ticket) {
    reservations_.release_ticket(worker, ticket);
  }

  // A replica catches up while the job goes on. It starts with empty tables and from then on gets
  // every call that the source gets, with slices in between, in one order. After the last slice the
  // two are equal. Until then the replica refuses nothing for memory, so it must not get what the
  // source has refused.
  /// Where a copy has got to.
  struct Cursor {
    bool begun = false;
    bool ended = false;
    std::uint32_t table = 0;
    CopyPlace place{};
  };
  /// About `bytes` from `cursor` on, or nothing at the end.
  std::optional<Slice> copy_out(Cursor& cursor, std::size_t bytes) const;
  /// Throws Error if the slice does not fit the table.
  void copy_in(const Slice& slice);

  std::span<const Entry> entries() const { return entries_; }
  /// How many steps have ended, as far as eviction goes.
  std::uint64_t clock() const { return clock_; }
  /// For a load, before every table is reset. The pushes that had reserved memory are discarded.
  void restart(std::uint64_t clock);
  /// Starts a table afresh, letting go of its memory first.
  void reset(std::uint32_t table, const Declaration& declaration, std::int64_t optimizer_steps);
  /// See RowStore.
  void forget_changes();

 private:
  const Entry& entry(std::uint32_t table) const;
  Entry make_entry(std::uint32_t table, const Declaration& declaration);
  /// Throws Error, starting with `operation`, if it is not a table.
  TableStore& table_of(std::uint32_t table, std::string_view operation) const;
  void advance(std::uint64_t clock);
  void list_rates();
  void set_rates(std::span<const Step* const> steps);
  /// Throws Error, starting with `operation`, unless all that is reserved fits.
  void require_room(std::string_view operation, const std::string& title);
  void hold(int worker, const Reserve& request, std::string_view operation);

  const ShardOptions& options_;
  MemoryBudget budget_;
  std::vector<Entry> entries_;
  Reservations reservations_;
  Array<double> rates_;
  std::uint64_t clock_ = 0;
};

}  // namespace gradsum::ps
