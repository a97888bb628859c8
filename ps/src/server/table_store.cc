#include <algorithm>
#include <optional>
#include <vector>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/grouping.h"
#include "kernels/src/update_rule.h"
#include "ps/src/server/first_values.h"
#include "ps/src/server/row_index.h"
#include "ps/src/server/row_store.h"
#include "ps/src/server/store.h"

namespace gradsum::ps {
namespace {

std::unique_ptr<RowIndex> make_index(const TableOptions& table, int shards) {
  if (table.rows) return std::make_unique<ArrayIndex>(*table.rows, shards);
  return std::make_unique<HashIndex>();
}

/// Each row is stored next to its optimizer state, so that an update misses the cache once.
class TableStore final : public Store {
 public:
  TableStore(const TableOptions& table, const ShardOptions& options)
      : options_(options),
        width_(static_cast<std::size_t>(table.dim)),
        height_(table.rows),
        first_values_(table.init, table.seed, table.name),
        index_(make_index(table, options.shards)),
        rows_(width_ + state_width(table.optimizer, width_)),
        placeholder_(width_) {}

  Array<float> pull(std::span<const std::int64_t> ids) override {
    if (height_) require_ids_below(ids, *height_, "pull");
    const std::shared_ptr<std::byte> memory = allocate_rows(ids.size());
    auto* out = reinterpret_cast<float*>(memory.get());
    const bool all_exist = locate(ids);
    cpu::gather_rows(addresses_, width_, out, options_.pool);
    for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
      if (slots_[i] == 0) first_values_.fill(ids[i], {out + i * width_, width_});
    }
    return {memory, {out, ids.size() * width_}};
  }

  void check(const Update& update) const override {
    if (update.gradients.size() != update.ids.size() * width_) {
      fail("push: expected {} rows of {} values, got {} values", update.ids.size(), width_,
           update.gradients.size());
    }
    if (height_) require_ids_below(update.ids.span(), *height_, "push");
  }

  void apply(const Change& change) override {
    if (change.updates.size() == 1 && change.divisor == 1) {
      update(change, change.updates[0]->ids.span(), change.updates[0]->gradients.data());
      return;
    }
    all_ids_.clear();
    for (const Update* update : change.updates) {
      all_ids_.insert(all_ids_.end(), update->ids.span().begin(), update->ids.span().end());
    }
    grouping_.build(all_ids_);
    const std::shared_ptr<std::byte> memory = allocate_rows(grouping_.distinct().size());
    const std::span sum(reinterpret_cast<float*>(memory.get()),
                        grouping_.distinct().size() * width_);
    // -0 + x is x for every x, so a row that one worker pushed gets the bits of the path above.
    std::ranges::fill(sum, -0.0F);
    for_each_push(change, [&](const float* gradients, std::span<const std::uint32_t> targets) {
      cpu::add_rows(gradients, targets, width_, sum.data(), options_.pool);
    });
    finish_sum(change, sum, [&](std::span<double> wide) {
      for_each_push(change, [&](const float* gradients, std::span<const std::uint32_t> targets) {
        for (std::size_t i = 0; i < targets.size() * width_; ++i) {
          wide[targets[i / width_] * width_ + i % width_] += gradients[i];
        }
      });
    });
    update(change, grouping_.distinct(), sum.data());
  }

 private:
  std::shared_ptr<std::byte> allocate_rows(std::size_t count) const {
    return options_.buffers.allocate(count * width_ * sizeof(float));
  }

  template <class Visit>
  void for_each_push(const Change& change, const Visit& visit) const {
    std::size_t offset = 0;
    for (const Update* update : change.updates) {
      visit(update->gradients.data(), grouping_.inverse().subspan(offset, update->ids.size()));
      offset += update->ids.size();
    }
  }

  /// Fills slots_ and addresses_, and returns whether every id has a row.
  bool locate(std::span<const std::int64_t> ids) {
    slots_.resize(ids.size());
    addresses_.resize(ids.size());
    parallel_for(options_.pool, ids.size(), grain_for(64), [&](std::size_t begin, std::size_t end) {
      index_->find(ids.subspan(begin, end - begin), slots_.data() + begin);
      for (std::size_t i = begin; i < end; ++i) {
        addresses_[i] = slots_[i] == 0 ? placeholder_.data() : rows_.row(slots_[i]);
      }
    });
    return std::ranges::count(slots_, 0U) == 0;
  }

  float* create(std::int64_t id, const Optimizer& optimizer) {
    const std::uint32_t slot = index_->insert(id, rows_.size() + 1);
    if (slot != 0 && slot <= rows_.size()) return rows_.row(slot);
    float* row = rows_.append();
    first_values_.fill(id, {row, width_});
    initialise_state(optimizer, width_, row + width_);
    return row;
  }

  void update(const Change& change, std::span<const std::int64_t> ids, const float* gradients) {
    const bool all_exist = locate(ids);
    for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
      if (slots_[i] == 0) addresses_[i] = create(ids[i], change.optimizer);
    }
    cpu::update_rows(change.optimizer, change.step, addresses_, gradients, width_, options_.pool);
  }

  const ShardOptions& options_;
  std::size_t width_;
  std::optional<std::int64_t> height_;
  FirstValues first_values_;
  std::unique_ptr<RowIndex> index_;
  RowStore rows_;
  /// Stands in for a row that does not exist, so that the gather has no branch.
  std::vector<float> placeholder_;

  std::vector<std::uint32_t> slots_;
  std::vector<float*> addresses_;
  std::vector<std::int64_t> all_ids_;
  Grouping grouping_;
};

}  // namespace

std::unique_ptr<Store> make_store(const TableOptions& table, const ShardOptions& options) {
  return std::make_unique<TableStore>(table, options);
}

}  // namespace gradsum::ps
