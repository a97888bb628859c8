#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/src/grouping.h"
#include "ps/src/server/first_values.h"
#include "ps/src/server/memory_budget.h"
#include "ps/src/server/row_index.h"
#include "ps/src/server/row_store.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// Each row is stored next to its optimizer state, so that an update misses the cache once.
class TableStore final : public Store {
 public:
  TableStore(const TableOptions& table, const ShardOptions& options, MemoryBudget& budget);

  Rows pull(std::span<const std::int64_t> ids) override;
  void check(const Update& update) const override;
  void apply(const Change& change) override;
  Usage usage() const override;
  std::optional<Slice> copy_out(CopyPlace& place, std::size_t bytes) const override;
  void copy_in(const Slice& slice) override;
  void assign(const Assign& request, const Optimizer& optimizer);

  RowStore& rows() { return rows_; }
  /// Where the rows of `ids` are, until the next call, for the caller to overwrite with their
  /// state. Missing ones are made.
  std::span<float* const> place(std::span<const std::int64_t> ids);

 private:
  std::shared_ptr<std::byte> allocate_rows(std::size_t count) const;
  template <class Visit>
  void for_each_push(const Change& change, const Visit& visit) const;
  /// Fills slots_ and addresses_, and returns how many ids have no row.
  std::size_t locate(std::span<const std::int64_t> ids);
  /// The same, making the missing rows and passing each to `fill` with its id.
  template <class Fill>
  void locate_or_create(std::span<const std::int64_t> ids, const Fill& fill);
  void update(const Change& change, std::span<const std::int64_t> ids, const float* gradients);

  const ShardOptions& options_;
  std::size_t width_;
  std::optional<std::int64_t> height_;
  FirstValues first_values_;
  std::unique_ptr<RowIndex> index_;
  RowStore rows_;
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
  Grouping grouping_;
};

}  // namespace gradsum::ps
