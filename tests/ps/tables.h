#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <map>

#include "core/src/half.h"
#include "ps/src/protocol/placement.h"
#include "tests/ps/traffic.h"

// One table three ways: as a plain model, on several shards, and on one.

namespace gradsum::ps {

constexpr std::size_t dim = Traffic::dim;

/// Traffic's table in one plain map, which is scanned for what has expired.
class SerialTable {
 public:
  explicit SerialTable(TableOptions options) : options_(std::move(options)) {}

  void make(const Traffic::Call& call) {
    for (std::size_t i = 0; call.assign && i < call.assign->ids.size(); ++i) {
      Entry& entry = entries_[call.assign->ids.data()[i]];
      std::copy_n(call.assign->rows.data() + i * dim, dim, entry.values.begin());
      entry.count = options_.min_count;
      entry.last = call.clock;
    }
    for (std::size_t i = 0; call.erase && i < call.erase->ids.size(); ++i)
      entries_.erase(call.erase->ids.data()[i]);
    std::map<std::int64_t, std::array<float, dim>> sums;
    for (const Step& step : call.steps) {
      for (const Update& update : step.updates) {
        for (std::size_t i = 0; i < update.ids.size(); ++i) {
          const std::int64_t id = update.ids.data()[i];
          entries_[id].count += update.counts.size() == 0 ? 1 : update.counts.data()[i];
          for (std::size_t c = 0; c < dim; ++c) sums[id][c] += update.gradients.data()[i * dim + c];
        }
      }
    }
    for (const auto& [id, sum] : sums) {
      Entry& entry = entries_[id];
      entry.last = call.clock;
      for (std::size_t c = 0; c < dim && entry.count >= options_.min_count; ++c) {
        entry.momentum[c] = entry.momentum[c] / 2 + sum[c];
        entry.values[c] -= entry.momentum[c];
      }
    }
    std::erase_if(entries_, [&](const auto& each) {
      const auto idle = static_cast<std::int64_t>(call.clock - each.second.last);
      if (idle < options_.evict_after_steps.value_or(INT64_MAX)) return false;
      evicted_ += each.second.count >= options_.min_count;
      return true;
    });
  }

  Floats values() const {
    Floats all(Traffic::ids_max * dim, 7);
    for (const auto& [id, entry] : entries_) std::ranges::copy(entry.values, &all[id * dim]);
    return all;
  }

  /// Rows, waiting ids and evicted rows.
  Ids sizes() const {
    Ids sizes = {0, 0, evicted_};
    for (const auto& each : entries_) ++sizes[each.second.count >= options_.min_count ? 0 : 1];
    return sizes;
  }

 private:
  struct Entry {
    std::array<float, dim> values = {7, 7, 7};
    std::array<float, dim> momentum{};
    std::int64_t count = 0;
    std::uint64_t last = 0;
  };

  TableOptions options_;
  std::map<std::int64_t, Entry> entries_;
  std::int64_t evicted_ = 0;
};

/// The same over several catalogs.
class ShardedTable {
 public:
  ShardedTable(const TableOptions& table, int shards, std::uint64_t clock) : shards_(shards) {
    for (int shard = 0; shard < shards; ++shard) {
      options_.push_back({.shard = shard, .shards = shards});
      catalogs_.emplace_back(options_.back()).restart(clock);
      catalogs_.back().declare({0, table});
    }
  }

  void make(const Traffic::Call& call) {
    for (int shard = 0; shard < shards_; ++shard) {
      Traffic::Call part = call;
      if (part.assign) {
        keep(shard, call.assign->ids, part.assign->rows);
        keep(shard, call.assign->ids, part.assign->ids);
      }
      if (part.erase) keep(shard, call.erase->ids, part.erase->ids);
      for (Step& step : part.steps) {
        for (Update& update : step.updates) {
          keep(shard, update.ids, update.gradients);
          keep(shard, update.ids, update.counts);
          keep(shard, update.ids, update.ids);
        }
      }
      part.make(catalogs_[shard]);
    }
  }

  Floats values() {
    Floats all;
    for (std::int64_t id = 0; id < Traffic::ids_max; ++id) {
      for (const float value : pulled(catalogs_[shard_of(id, shards_)], {id})) all.push_back(value);
    }
    return all;
  }

  Ids sizes() const {
    Ids sizes(3);
    for (const Catalog& catalog : catalogs_) {
      const Usage usage = catalog.entries()[0].usage();
      sizes = {sizes[0] + usage.rows, sizes[1] + usage.waiting_ids,
               sizes[2] + static_cast<std::int64_t>(usage.totals.evicted_rows)};
    }
    return sizes;
  }

 private:
  template <class T>
  void keep(int shard, const Array<std::int64_t>& ids, Array<T>& items) const {
    std::vector<T> kept;
    for (std::size_t i = 0; i < items.size(); ++i) {
      const std::int64_t id = ids.data()[i / (items.size() / ids.size())];
      if (shard_of(id, shards_) == shard) kept.push_back(items.data()[i]);
    }
    items = Array(kept);
  }

  int shards_;
  std::deque<ShardOptions> options_;
  std::deque<Catalog> catalogs_;
};

/// A catalog with one table or parameter.
struct Single {
  explicit Single(const Declaration& declaration, ShardOptions given = {})
      : options(std::move(given)) {
    catalog.declare({0, declaration});
  }

  void step(const Ids& ids, const Floats& gradients) {
    catalog.release(0, ++clock);
    apply_steps(catalog, {push_of(ids, gradients)}, clock);
  }
  Usage usage() const { return catalog.entries()[0].usage(); }

  ShardOptions options;
  Catalog catalog{options};
  std::uint64_t clock = 0;
};

}  // namespace gradsum::ps
