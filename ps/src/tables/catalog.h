#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/tables/entry.h"
#include "ps/src/tables/reservations.h"
#include "ps/src/tables/shard_options.h"

namespace gradsum::ps {

class DiskTier;

/// A shard's tables and parameters, by number. Calls that throw Error have changed nothing, except
/// apply() and reset(), which can run out of memory or find that a sum or an update overflows, and
/// those after which there is a disk_failure().
class Catalog {
 public:
  using Entry = TableEntry;

  /// `options` outlives the catalog.
  explicit Catalog(const ShardOptions& options);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;
  ~Catalog();

  void declare(const Declare& request);
  /// Drops the variables from `table` on, if there are any.
  void retract(std::uint32_t table);
  /// For a pull as it comes: keeps or recalls its batch, and see RowStorage::prefetch.
  RowStorage::Ticket open(int worker, Pull& request);
  /// Threads may call these two together.
  Rows pull(const Pull& request) const;
  RowSets pull(const Pulls& request) const;
  ListedIds list_ids(const ListIds& request);
  StoredRows read_rows(const ReadRows& request);
  void assign(const Assign& request);
  void erase(const Erase& request);
  /// Throws Error, starting with `operation`, if the block does not fit the table.
  void put(std::uint32_t table, const RowBlock& block, std::string_view operation);
  void redefine(const Redefine& request);
  void warm(int worker, const Warm& request);
  /// Holds a gradient for the worker's next step.
  void take(int worker, Push push);
  /// Puts in the ids and gradients that the step only names.
  void complete(int worker, Step& step);
  void check(const Step& step) const;
  /// Work on a checked step of the next round, before that is complete. See PushSum. These two do
  /// not throw: apply() meets the same trouble.
  void index(const Step& step);
  void add(const Step& step);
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

  std::span<const Entry> entries() const { return entries_; }
  /// Throws Error if there is none.
  const Entry& entry(std::uint32_t table) const;
  /// While a replica catches up, it holds things that its source does not, so it has no limit.
  void lift_limit(bool lifted) { context_.budget.lift(lifted); }
  /// The memory of such a table with so many rows and counts.
  std::size_t bytes_for(const TableOptions& table, std::size_t rows, std::size_t counts);
  /// How many steps have ended, as far as eviction goes.
  std::uint64_t clock() const { return clock_; }
  /// Evicts what has expired by then. apply() does so too.
  void advance(std::uint64_t clock);
  /// For a load, before every table is reset. The pushes that had reserved memory are discarded.
  void restart(std::uint64_t clock);
  /// Starts a table afresh, letting go of its memory first.
  void reset(std::uint32_t table, const Declaration& declaration, std::int64_t optimizer_steps);
  /// See RowStorage.
  void mark_saved(std::uint32_t link);
  MemoryBudget& budget() { return context_.budget; }
  /// The memory that it takes with no tables.
  std::size_t fixed_bytes() const;
  /// The first read or write of a spill file that has failed, on any thread.
  std::optional<std::string> disk_failure() const;
  std::uint64_t disk_failures() const;

 private:
  std::unique_ptr<RowStorage> make_storage(const TableOptions& table, std::uint64_t clock);
  Entry make_entry(std::uint32_t table, const Declaration& declaration);
  /// To the device of `place`.
  void move_to_gpu(std::uint32_t table, const TableOptions& place);
  /// Throws Error, starting with `operation`, unless it is a table that can have these ids.
  const Entry& table_of(std::uint32_t table, std::string_view operation,
                        std::span<const std::int64_t> ids = {}) const;
  void check_sizes(const Update& update) const;
  void recall(int worker, Update& update);
  template <class Work>
  void work_ahead(std::span<const Update> updates, const Work& work);
  void apply_pushes(Entry& target, int workers, std::optional<std::uint64_t> clock);
  void list_rates();
  void set_rates(std::span<const Step* const> steps);
  /// Throws Error, starting with `operation`, unless all that is reserved fits.
  void require_room(std::string_view operation, const std::string& title);
  void hold(int worker, const Reserve& request, std::string_view operation);

  const ShardOptions& options_;
  StorageContext context_;
  /// Null without a disk.
  std::unique_ptr<DiskTier> tier_;
  std::vector<Entry> entries_;
  /// By worker and table, until its next step.
  RecycledMap<std::pair<int, std::uint32_t>, Update> early_;
  Reservations reservations_;
  Array<double> rates_;
  std::uint64_t clock_ = 0;
  /// How many the checkpoint has that was last saved or loaded.
  std::uint32_t links_ = 0;
};

}  // namespace gradsum::ps
