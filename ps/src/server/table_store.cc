#include "ps/src/server/table_store.h"

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"

namespace gradsum::ps {
namespace {

/// An array's index would keep a page for every id that has passed through.
Records::Index index_for(const TableOptions& table) {
  return table.rows && !table.evict_after_steps ? Records::Index::array : Records::Index::hash;
}

std::size_t count_missing(const Records& records, std::span<const std::int64_t> ids) {
  std::vector<std::uint32_t> slots(ids.size());
  records.find(ids, slots.data());
  return static_cast<std::size_t>(std::ranges::count(slots, 0U));
}

}  // namespace

TableStore::TableStore(const TableOptions& table, std::uint64_t clock, const ShardOptions& options,
                       MemoryBudget& budget)
    : options_(options),
      width_(static_cast<std::size_t>(table.dim)),
      height_(table.rows),
      first_values_(table.init, table.seed, table.name),
      narrow_(table.storage == DType::bfloat16 ? std::optional(Bfloat16Rows(table)) : std::nullopt),
      value_floats_(narrow_ ? narrow_->value_floats() : width_),
      rows_({.floats = value_floats_ + state_width(table.optimizer, width_),
             .index = index_for(table),
             .height = table.rows.value_or(0),
             .shards = options.shards,
             .lifetime = table.evict_after_steps,
             .clock = clock}),
      memory_(budget, title_of(table)),
      placeholder_(width_),
      first_(narrow_ ? width_ : 0) {
  if (table.min_count > 1) admission_.emplace(table, clock);
}

void TableStore::require_ids(std::span<const std::int64_t> ids, std::string_view operation) const {
  if (height_) require_ids_below(ids, *height_, operation);
}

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
    if (!known) rows_.find(ids.subspan(begin, end - begin), slots_.data() + begin);
    rows_.store().locate(std::span(slots_).subspan(begin, end - begin), placeholder_.data(),
                         addresses_.data() + begin);
  });
  return static_cast<std::size_t>(std::ranges::count(slots_, 0U));
}

void TableStore::forget_pulls() {
  pulled_ids_.clear();
  pulled_slots_.clear();
}

template <class Fill>
void TableStore::create(std::span<const std::int64_t> ids, std::size_t missing, std::uint64_t stamp,
                        const Fill& fill) {
  forget_pulls();
  memory_.resize(bytes_with(missing, 0));
  if (missing == 0) return;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots_[i] != 0) continue;
    const auto [slot, is_new] = rows_.insert(ids[i], stamp);
    slots_[i] = slot;
    addresses_[i] = rows_.store().row(slot);
    if (is_new) fill(ids[i], addresses_[i]);
  }
  // An id that came twice was counted twice.
  memory_.resize(bytes_with(0, 0));
}

void TableStore::first_row(std::int64_t id, float* row) {
  if (!narrow_) return first_values_.fill(id, {row, width_});
  first_values_.fill(id, first_);
  narrow_->write(first_.data(), row);
}

Rows TableStore::pull(const Pull& request) {
  const std::span<const std::int64_t> ids = request.ids.span();
  require_ids(ids, "pull");
  require_reply_fits(ids.size() * width_, options_);
  const std::shared_ptr<std::byte> memory = allocate_rows(ids.size());
  auto* out = reinterpret_cast<float*>(memory.get());
  const bool all_exist = locate(ids) == 0;
  if (pulled_ids_.size() + ids.size() <= pulled_max_) {
    pulled_ids_.insert(pulled_ids_.end(), ids.begin(), ids.end());
    pulled_slots_.insert(pulled_slots_.end(), slots_.begin(), slots_.end());
  }
  if (narrow_) {
    narrow_->gather(addresses_, out, options_.pool);
  } else {
    cpu::gather_rows(addresses_, width_, out, options_.pool);
  }
  for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
    if (slots_[i] != 0) continue;
    if (request.stored_only) {
      std::fill_n(out + i * width_, width_, 0.0F);
      continue;
    }
    first_row(ids[i], narrow_ ? placeholder_.data() : out + i * width_);
    if (narrow_) narrow_->read(placeholder_.data(), out + i * width_);
  }
  return {{memory, {out, ids.size() * width_}}};
}

ListedIds TableStore::list_ids(std::uint64_t from) const {
  constexpr std::uint64_t slots_in_reply = 1 << 16;
  const RowStore& store = rows_.store();
  from = std::min<std::uint64_t>(from, store.slots());
  const std::uint64_t end = std::min<std::uint64_t>(from + slots_in_reply, store.slots());
  std::vector<std::int64_t> ids;
  while (from < end) {
    const auto slot = static_cast<std::uint32_t>(++from);
    if (store.holds(slot)) ids.push_back(store.id(slot));
  }
  return {.ids = Array(std::move(ids)), .next = end < store.slots() ? end : 0};
}

void TableStore::check(const Update& update) const {
  if (values_in(update) != update.ids.size() * width_) {
    fail("push: expected {} rows of {} values, got {} values", update.ids.size(), width_,
         values_in(update));
  }
  if (update.counts.size() != 0 && update.counts.size() != update.ids.size()) {
    fail("push: expected {} counts or none, got {}", update.ids.size(), update.counts.size());
  }
  require_ids(update.ids.span(), "push");
}

bool TableStore::apply(const Change& change) {
  if (change.updates.size() == 1 && change.divisor == 1) {
    return update(change, change.updates[0]->ids.span(), change.updates[0]->gradients.data(), {});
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
  return update(change, grouping_.distinct(), sum.data(), grouping_.inverse());
}

bool TableStore::update(const Change& change, std::span<const std::int64_t> ids,
                        const float* gradients, std::span<const std::uint32_t> groups) {
  std::size_t missing = locate(ids);
  if (options_.workers == 1) pulled_max_ = 2 * ids.size();
  if (!admission_ || missing == 0) return update_located(change, ids, missing, gradients);

  const std::span<const std::uint32_t> admitted = admission_->admit(change, ids, groups, slots_);
  missing -= ids.size() - admitted.size();
  const std::shared_ptr<std::byte> memory = allocate_rows(admitted.size());
  auto* kept = reinterpret_cast<float*>(memory.get());
  admitted_ids_.resize(admitted.size());
  for (std::size_t i = 0; i < admitted.size(); ++i) {
    admitted_ids_[i] = ids[admitted[i]];
    slots_[i] = slots_[admitted[i]];
    addresses_[i] = addresses_[admitted[i]];
    std::copy_n(gradients + admitted[i] * width_, width_, kept + i * width_);
  }
  slots_.resize(admitted.size());
  addresses_.resize(admitted.size());
  return update_located(change, admitted_ids_, missing, kept);
}

bool TableStore::update_located(const Change& change, std::span<const std::int64_t> ids,
                                std::size_t missing, const float* gradients) {
  create(ids, missing, change.clock, [&](std::int64_t id, float* row) {
    first_row(id, row);
    initialise_state(change.optimizer, width_, row + value_floats_);
  });
  rows_.touch(slots_, change.clock);
  if (narrow_) return narrow_->update(change, ids, addresses_, gradients, options_.pool);
  return cpu::update_rows(change.optimizer, change.step, addresses_, gradients, width_,
                          options_.pool);
}

void TableStore::assign(const Assign& request, const Optimizer& optimizer) {
  const std::span<const std::int64_t> ids = request.ids.span();
  const std::size_t state = request.with_state ? state_width(optimizer, width_) : 0;
  if (request.rows.size() != ids.size() * (width_ + state)) {
    fail("assign: expected {} rows of {} values, got {} values", ids.size(), width_ + state,
         request.rows.size());
  }
  require_ids(ids, "assign");
  create(ids, locate(ids), rows_.clock(), [&](std::int64_t id, float* row) {
    if (admission_) admission_->counts().erase(id);
    initialise_state(optimizer, width_, row + value_floats_);
  });
  rows_.touch(slots_, rows_.clock());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const float* row = request.rows.data() + i * (width_ + state);
    write_values(row, addresses_[i]);
    std::copy_n(row + width_, state, addresses_[i] + value_floats_);
  }
}

Array<float> TableStore::read_rows(std::span<const std::int64_t> ids, const Optimizer& optimizer) {
  require_ids(ids, "read");
  const std::size_t state = state_width(optimizer, width_);
  require_reply_fits(ids.size() * (width_ + state), options_);
  std::vector<float> rows(ids.size() * (width_ + state));
  locate(ids);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    float* row = &rows[i * (width_ + state)];
    if (slots_[i] == 0) {
      first_row(ids[i], addresses_[i]);
      initialise_state(optimizer, width_, row + width_);
    } else {
      std::copy_n(addresses_[i] + value_floats_, state, row + width_);
    }
    read_values(addresses_[i], row);
  }
  return Array(std::move(rows));
}

std::size_t TableStore::growth_for(const Optimizer& optimizer) const {
  const std::size_t bytes = rows_.bytes_if(value_floats_ + state_width(optimizer, width_));
  return bytes - std::min(bytes, rows_.bytes_with(0));
}

void TableStore::restart_state(const Optimizer& optimizer) {
  std::vector<float> state(state_width(optimizer, width_));
  initialise_state(optimizer, width_, state.data());
  rows_.resize(value_floats_, state);
  memory_.resize(bytes_with(0, 0));
}

void TableStore::advance(std::uint64_t clock) {
  if (rows_.advance(clock)) forget_pulls();
  if (admission_) admission_->counts().advance(clock);
}

Usage TableStore::usage() const {
  return {.rows = static_cast<std::int64_t>(rows_.size()),
          .waiting_ids = static_cast<std::int64_t>(admission_ ? counts()->size() : 0),
          .evicted_rows = static_cast<std::int64_t>(rows_.totals().expired),
          .memory_bytes = static_cast<std::int64_t>(memory_.bytes())};
}

std::size_t TableStore::bytes_with(std::size_t rows, std::size_t counts) const {
  return rows_.bytes_with(rows) + (admission_ ? admission_->counts().bytes_with(counts) : 0);
}

std::size_t TableStore::growth_for(std::size_t ids) const {
  return bytes_with(ids, ids) - bytes_with(0, 0);
}

// Any id may end up with a row. It may also need a count, unless it has a row that stays for ever.
// A row or count that expires meanwhile leaves its own place free.
std::size_t TableStore::growth_for(std::span<const std::int64_t> ids) const {
  const std::size_t new_rows = count_missing(rows_, ids);
  std::size_t new_counts = admission_ ? count_missing(*counts(), ids) : 0;
  if (!rows_.expire()) new_counts -= std::min(new_counts, ids.size() - new_rows);
  return bytes_with(new_rows, new_counts) - bytes_with(0, 0);
}

}  // namespace gradsum::ps
