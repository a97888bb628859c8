#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

using Ids = std::vector<std::int64_t>;
using Floats = std::vector<float>;

inline Ids ids_from(std::int64_t first, std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Floats pulled(Catalog& catalog, const Ids& ids, std::uint32_t table = 0) {
  const Rows rows = catalog.pull({table, Array(ids)});
  return {rows.values.span().begin(), rows.values.span().end()};
}

inline void apply_steps(Catalog& catalog, const std::vector<Step>& steps, std::uint64_t clock) {
  std::vector<const Step*> pointers;
  for (const Step& step : steps) {
    catalog.check(step);
    pointers.push_back(&step);
  }
  catalog.apply(pointers, static_cast<int>(steps.size()), clock);
}

inline Step push_of(const Ids& ids, const Floats& gradients) {
  return {.updates = {{.pushed = true, .ids = Array(ids), .gradients = Array(gradients)}}};
}

/// Random calls on table 0, with ids from a window that drifts upwards.
class Traffic {
 public:
  static constexpr std::int64_t dim = 3;
  static constexpr std::int64_t ids_max = 400;

  /// An assign, an erasure, or the steps of some workers.
  struct Call {
    void make(Catalog& catalog) const {
      if (assign) return catalog.assign(*assign);
      if (erase) return catalog.erase(*erase);
      apply_steps(catalog, steps, clock);
    }

    std::optional<Assign> assign{};
    std::optional<Erase> erase{};
    std::vector<Step> steps{};
    std::uint64_t clock = 0;
  };

  /// Some start just below 2^32 steps.
  explicit Traffic(unsigned seed) : random_(seed), clock_(seed % 5 == 4 ? UINT32_MAX - 30 : 0) {}

  std::uint64_t clock() const { return clock_; }
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }

  /// With any mix of admission, eviction and a height.
  TableOptions table() {
    TableOptions table = {.name = "t",
                          .dim = dim,
                          .optimizer = Sgd{.lr = 1, .momentum = 0.5},
                          .init = Constant{7},
                          .min_count = below(3) == 0 ? 1 : 2 + below(5)};
    if (below(3) == 0) table.rows = ids_max;
    if (below(3) != 0) table.evict_after_steps = 1 + below(12);
    return table;
  }

  Ids ids() {
    std::set<std::int64_t> ids;
    for (std::int64_t i = below(9); i > 0; --i) ids.insert((calls_ / 2 + below(40)) % ids_max);
    return {ids.begin(), ids.end()};
  }

  Floats values(std::size_t count) {
    Floats values(count);
    for (float& value : values) value = static_cast<float>(below(2001) - 1000) / 256;
    return values;
  }

  Step step(const Ids& ids) {
    Step step = push_of(ids, values(ids.size() * dim));
    std::vector<std::uint16_t> counts(below(2) == 0 ? 0 : ids.size());
    for (std::uint16_t& count : counts) count = static_cast<std::uint16_t>(1 + below(3));
    step.updates[0].counts = Array(counts);
    return step;
  }

  Call call() {
    ++calls_;
    if (below(10) == 0) {
      const Ids some = ids();
      return {.assign = Assign{0, Array(some), Array(values(some.size() * dim))}, .clock = clock_};
    }
    if (below(15) == 0) return {.erase = Erase{0, Array(ids())}, .clock = clock_};
    // Under async, and for a flush, the clock stands still.
    clock_ += below(5) == 0 ? 0 : 1;
    Call call = {.clock = clock_};
    for (std::int64_t workers = 1 + below(3); workers > 0; --workers) {
      call.steps.push_back(below(4) == 0 ? Step{} : step(ids()));
    }
    return call;
  }

 private:
  std::mt19937 random_;
  std::uint64_t clock_;
  std::int64_t calls_ = 0;
};

}  // namespace gradsum::ps
