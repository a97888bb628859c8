#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/src/grouping.h"
#include "ps/src/server/admission.h"
#include "ps/src/server/bfloat16_rows.h"
#include "ps/src/server/first_values.h"
#include "ps/src/server/memory_budget.h"
#include "ps/src/server/records.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// Each row is stored next to its optimizer state, so that an update misses the cache once. An id
/// has a row, a count or neither.
class TableStore final : public Store {
 public:
  /// `clock` steps have ended.
  TableStore(const TableOptions& table, std::uint64_t clock, const ShardOptions& options,
             MemoryBudget& budget);

  Rows pull(const Pull& request) override;
  void check(const Update& update) const override;
  bool apply(const Change& change) override;
  void advance(std::uint64_t clock) override;
  Usage usage() const override;
  void assign(const Assign& request, const Optimizer& optimizer);
  ListedIds list_ids(std::uint64_t from) const;
  /// See StoredRows.
  Array<float> read_rows(std::span<const std::int64_t> ids, const Optimizer& optimizer);
  /// By how much its memory would grow with the state of `optimizer`.
  std::size_t growth_for(const Optimizer& optimizer) const;
  /// Gives every row the first state of `optimizer`.
  void restart_state(const Optimizer& optimizer);

  /// Throws Error, starting with `operation`, if an array has no such rows.
  void require_ids(std::span<const std::int64_t> ids, std::string_view operation) const;
  /// Its memory with so many more rows and counts.
  std::size_t bytes_with(std::size_t rows, std::size_t counts) const;
  /// The most by which its memory can grow through pushes of so many ids.
  std::size_t growth_for(std::size_t ids) const;
  /// The same for just these distinct ids, in any steps from now on.
  std::size_t growth_for(std::span<const std::int64_t> ids) const;

  // The rest serves replicas and checkpoints, and is in table_transfer.cc.
  std::optional<Slice> copy_out(CopyPlace& place, std::size_t bytes) const override;
  void copy_in(const Slice& slice) override;

  const Records& rows() const { return rows_; }
  /// Null without a min_count.
  const Records* counts() const { return admission_ ? &admission_->counts() : nullptr; }
  /// Where a row's state starts.
  std::size_t value_floats() const { return value_floats_; }
  void read_values(const float* row, float* values) const;
  void write_values(const float* values, float* row) const;
  void forget_changes();

  enum class Kind : std::uint8_t { counts, rows };
  /// Where the rows or counts of `ids` are, until the next call, for the caller to overwrite.
  /// Missing ones are made. `stamps` has the steps of their last pushes, or is empty for now.
  std::span<float* const> place(Kind kind, std::span<const std::int64_t> ids,
                                std::span<const std::uint64_t> stamps);

 private:
  std::shared_ptr<std::byte> allocate_rows(std::size_t count) const;
  template <class Visit>
  void for_each_push(const Change& change, const Visit& visit) const;
  /// Fills slots_ and addresses_, and returns how many ids have no row.
  std::size_t locate(std::span<const std::int64_t> ids);
  /// Makes the rows that locate() missed, passing each to `fill` with its id.
  template <class Fill>
  void create(std::span<const std::int64_t> ids, std::size_t missing, std::uint64_t stamp,
              const Fill& fill);
  bool update(const Change& change, std::span<const std::int64_t> ids, const float* gradients,
              std::span<const std::uint32_t> groups);
  bool update_located(const Change& change, std::span<const std::int64_t> ids, std::size_t missing,
                      const float* gradients);
  void first_row(std::int64_t id, float* row);
  void forget_pulls();

  const ShardOptions& options_;
  std::size_t width_;
  std::optional<std::int64_t> height_;
  FirstValues first_values_;
  std::optional<Bfloat16Rows> narrow_;
  std::size_t value_floats_;
  Records rows_;
  std::optional<Admission> admission_;
  MemoryBudget::Share memory_;
  /// Stands in for a row that does not exist, so that the gather has no branch.
  std::vector<float> placeholder_;

  std::vector<std::uint32_t> slots_;
  std::vector<float*> addresses_;
  /// The first ids pulled since the last update, and their slots. A lone worker usually pushes just
  /// those, which then need no second search.
  std::vector<std::int64_t> pulled_ids_;
  std::vector<std::uint32_t> pulled_slots_;
  std::size_t pulled_max_ = 0;
  std::vector<std::int64_t> all_ids_;
  std::vector<std::int64_t> admitted_ids_;
  std::vector<float> first_;
  Grouping grouping_;
};

}  // namespace gradsum::ps
