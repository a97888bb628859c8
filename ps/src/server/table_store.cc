#include "ps/src/server/table_store.h"

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/server/copying.h"

namespace gradsum::ps {
namespace {

std::unique_ptr<RowIndex> make_index(const TableOptions& table, int shards) {
  if (table.rows) return std::make_unique<ArrayIndex>(*table.rows, shards);
  return std::make_unique<HashIndex>();
}

}  // namespace

TableStore::TableStore(const TableOptions& table, const ShardOptions& options, MemoryBudget& budget)
    : options_(options),
      width_(static_cast<std::size_t>(table.dim)),
      height_(table.rows),
      first_values_(table.init, table.seed, table.name),
      index_(make_index(table, options.shards)),
      rows_(width_ + state_width(table.optimizer, width_)),
      memory_(budget, title_of(table)),
      placeholder_(width_) {}

std::shared_ptr<std::byte> TableStore::allocate_rows(std::size_t count) const {
  return options_.buffers.allocate(count * width_ * sizeof(float));
}

template <class Visit>
void TableStore::for_each_push(const Change& change, const Visit& visit) const {
  std::size_t offset = 0;
  for (const Update* update : change.updates) {
    visit(update->gradients.data(), grouping_.inverse().subspan(offset, update->ids.size()));
    offset += update->ids.size();
  }
}

std::size_t TableStore::locate(std::span<const std::int64_t> ids) {
  slots_.resize(ids.size());
  addresses_.resize(ids.size());
  const bool known = std::ranges::equal(ids, pulled_ids_);
  if (known) slots_ = pulled_slots_;
  parallel_for(options_.pool, ids.size(), grain_for(64), [&](std::size_t begin, std::size_t end) {
    if (!known) index_->find(ids.subspan(begin, end - begin), slots_.data() + begin);
    for (std::size_t i = begin; i < end; ++i) {
      addresses_[i] = slots_[i] == 0 ? placeholder_.data() : rows_.row(slots_[i]);
    }
  });
  return static_cast<std::size_t>(std::ranges::count(slots_, 0U));
}

template <class Fill>
void TableStore::locate_or_create(std::span<const std::int64_t> ids, const Fill& fill) {
  const std::size_t missing = locate(ids);
  pulled_ids_.clear();
  pulled_slots_.clear();
  if (missing == 0) return;
  const std::size_t count = rows_.size() + missing;
  memory_.resize(rows_.bytes_for(count) + index_->bytes_for(count));
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots_[i] != 0) continue;
    const std::uint32_t slot = index_->insert(ids[i], rows_.size() + 1);
    if (slot == 0 || slot > rows_.size()) fill(ids[i], rows_.append(ids[i]));
    addresses_[i] = rows_.row(slot);
  }
}

Rows TableStore::pull(std::span<const std::int64_t> ids) {
  if (height_) require_ids_below(ids, *height_, "pull");
  require_reply_fits(ids.size() * width_, options_);
  const std::shared_ptr<std::byte> memory = allocate_rows(ids.size());
  auto* out = reinterpret_cast<float*>(memory.get());
  const bool all_exist = locate(ids) == 0;
  if (pulled_ids_.size() + ids.size() <= pulled_max_) {
    pulled_ids_.insert(pulled_ids_.end(), ids.begin(), ids.end());
    pulled_slots_.insert(pulled_slots_.end(), slots_.begin(), slots_.end());
  }
  cpu::gather_rows(addresses_, width_, out, options_.pool);
  for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
    if (slots_[i] == 0) first_values_.fill(ids[i], {out + i * width_, width_});
  }
  return {{memory, {out, ids.size() * width_}}};
}

void TableStore::check(const Update& update) const {
  if (update.gradients.size() != update.ids.size() * width_) {
    fail("push: expected {} rows of {} values, got {} values", update.ids.size(), width_,
         update.gradients.size());
  }
  if (height_) require_ids_below(update.ids.span(), *height_, "push");
}

void TableStore::apply(const Change& change) {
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
  const std::span sum(reinterpret_cast<float*>(memory.get()), grouping_.distinct().size() * width_);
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

void TableStore::update(const Change& change, std::span<const std::int64_t> ids,
                        const float* gradients) {
  locate_or_create(ids, [&](std::int64_t id, float* row) {
    first_values_.fill(id, {row, width_});
    initialise_state(change.optimizer, width_, row + width_);
  });
  if (options_.workers == 1) pulled_max_ = 2 * ids.size();
  rows_.mark_changed(slots_);
  cpu::update_rows(change.optimizer, change.step, addresses_, gradients, width_, options_.pool);
}

void TableStore::assign(const Assign& request, const Optimizer& optimizer) {
  check({.ids = request.ids, .gradients = request.rows});
  locate_or_create(request.ids.span(), [&](std::int64_t /*id*/, float* row) {
    initialise_state(optimizer, width_, row + width_);
  });
  rows_.mark_changed(slots_);
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    std::copy_n(request.rows.data() + i * width_, width_, addresses_[i]);
  }
}

Usage TableStore::usage() const {
  return {.rows = rows_.size(), .memory_bytes = static_cast<std::int64_t>(memory_.bytes())};
}

// A row that is made after the copy began is made alike on both sides.
std::optional<Slice> TableStore::copy_out(CopyPlace& place, std::size_t bytes) const {
  place.end = std::min<std::uint64_t>(place.end.value_or(UINT64_MAX), rows_.size());
  std::vector<std::int64_t> ids;
  std::vector<float> rows;
  while (place.next < *place.end && (ids.empty() || rows_.bytes_for(ids.size() + 1) <= bytes)) {
    const auto slot = static_cast<std::uint32_t>(++place.next);
    ids.push_back(rows_.id(slot));
    rows.insert(rows.end(), rows_.row(slot), rows_.row(slot) + rows_.row_floats());
  }
  if (ids.empty()) return std::nullopt;
  return Slice{.arrays = {to_bytes(std::move(ids)), to_bytes(std::move(rows))}};
}

void TableStore::copy_in(const Slice& slice) {
  const auto ids = array_of<std::int64_t>(slice, 0);
  const auto rows = array_of<float>(slice, 1);
  const std::size_t floats = rows_.row_floats();
  require_fit(rows.size() == ids.size() * floats, slice);
  place(ids);
  rows_.mark_changed(slots_);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    std::copy_n(rows.data() + i * floats, floats, addresses_[i]);
  }
}

std::span<float* const> TableStore::place(std::span<const std::int64_t> ids) {
  if (height_) require_ids_below(ids, *height_, "load");
  locate_or_create(ids, [](std::int64_t /*id*/, float* /*row*/) {});
  return addresses_;
}

}  // namespace gradsum::ps
