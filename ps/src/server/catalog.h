#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/server/memory_budget.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {

/// A shard's tables and parameters, by number. Calls that throw Error have changed nothing, except
/// apply() and reset(), which can run out of memory or find that a sum has overflowed.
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
  Rows pull(const Pull& request);
  void assign(const Assign& request);
  void check(const Step& step) const;
  /// Checked steps in rank order. A mean divides by `workers`.
  void apply(std::span<const Step* const> steps, int workers);

  std::span<const Entry> entries() const { return entries_; }
  /// Starts a table afresh, letting go of its memory first.
  void reset(std::uint32_t table, const Declaration& declaration, std::int64_t optimizer_steps);
  /// See RowStore.
  void forget_changes();

 private:
  const Entry& entry(std::uint32_t table) const;
  Entry make_entry(std::uint32_t table, const Declaration& declaration);

  const ShardOptions& options_;
  MemoryBudget budget_;
  std::vector<Entry> entries_;
};

}  // namespace gradsum::ps
