#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/src/server/store.h"

namespace gradsum::ps {

/// A shard's tables and parameters, by number. Calls that throw Error have changed nothing, except
/// apply(), which can run out of memory or find that a sum has overflowed.
class Catalog {
 public:
  /// `options` outlives the catalog.
  explicit Catalog(const ShardOptions& options) : options_(options) {}

  void declare(const Declare& request);
  Array<float> pull(const Pull& request);
  void check(const Step& step) const;
  /// Checked steps in rank order. A mean divides by `workers`.
  void apply(std::span<const Step* const> steps, int workers);

 private:
  struct Entry {
    std::string title;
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
