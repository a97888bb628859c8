#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/server/store.h"

namespace gradsum::ps {

/// A shard's tables and parameters, by number. Calls that throw Error have changed nothing, except
/// apply(), which can only run out of memory.
class Catalog {
 public:
  /// `options` outlives the catalog.
  explicit Catalog(const ShardOptions& options) : options_(options) {}

  void declare(const Declare& request);
  Array<float> pull(const Pull& request);
  void check(const Step& step) const;
  /// One checked step from each worker that takes part, in rank order.
  void apply(std::span<const Step* const> steps);

 private:
  struct Entry {
    std::string description;
    Optimizer optimizer;
    Reduce reduce;
    std::unique_ptr<Store> store;
    std::int64_t optimizer_steps = 0;
    std::vector<const Update*> pushes{};
  };

  const Entry& entry(std::uint32_t table) const;

  const ShardOptions& options_;
  std::vector<Entry> entries_;
};

}  // namespace gradsum::ps
