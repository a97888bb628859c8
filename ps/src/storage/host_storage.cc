#include "ps/src/storage/host_storage.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "core/src/parallel.h"
#include "core/src/recycling.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/protocol/declaration.h"
#include "ps/src/storage/memory_snapshot.h"

namespace gradsum::ps {

HostStorage::HostStorage(const TableOptions& table, std::uint64_t clock, StorageContext& context,
                         bool far)
    : context_(context),
      format_(table),
      row_floats_(row_floats_with(table.optimizer)),
      first_values_(table.init, table.seed, table.name),
      rows_({.floats = far ? 1 : row_floats_,
             .lean = far,
             .height = table.rows,
             .shards = context.shards,
             .lifetime = table.evict_after_steps,
             .clock = clock}),
      memory_(context.budget, title_of(table)),
      placeholder_(format_.width),
      first_(format_.narrow ? format_.width : 0) {
  if (table.min_count > 1) admission_ = std::make_unique<Admission>(table, clock);
}

std::size_t HostStorage::row_floats_with(const Optimizer& optimizer) const {
  return format_.value_floats + state_width(optimizer, format_.width);
}

std::size_t HostStorage::count_missing(const Records& records, std::span<const std::int64_t> ids) {
  std::vector<std::uint32_t> slots(ids.size());
  records.find(ids, slots.data());
  return static_cast<std::size_t>(std::ranges::count(slots, 0U));
}

std::span<std::uint32_t> HostStorage::find(std::span<const std::int64_t> ids, Slots known) {
  std::vector<std::uint32_t>& slots = context_.slots;
  if (ids.size() > slots.capacity()) slots.reserve(ids.size() + ids.size() / 8);
  slots.assign(known.begin(), known.end());
  slots.resize(ids.size());
  parallel_for(context_.pool, ids.size(), grain_for(64), [&](std::size_t begin, std::size_t end) {
    rows_.find_rest(ids.subspan(begin, end - begin), std::span(slots).subspan(begin, end - begin));
  });
  return slots;
}

std::span<float*> HostStorage::addresses_of(Slots slots) {
  std::vector<float*>& addresses = context_.addresses;
  if (slots.size() > addresses.size()) addresses.resize(slots.size() + slots.size() / 8);
  locate(slots, nullptr, addresses.data());
  return {addresses.data(), slots.size()};
}

void HostStorage::read(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
                       Absent absent, float* out) {
  const std::size_t width = format_.width;
  const std::size_t grain = grain_for(64 + width * sizeof(float));
  std::atomic<bool> any_far = false;
  parallel_for(context_.pool, ids.size(), grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, recycled_bytes_max / sizeof(float*));
      if (read_block(ids.subspan(begin, count), slots.subspan(begin, count), absent,
                     out + begin * width))
        any_far = true;
    }
  });
  if (!any_far) return;
  visit_far(slots, [&](std::size_t i, const float* row) { format_.read(row, out + i * width); });
}

bool HostStorage::read_block(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
                             Absent absent, float* out) {
  const std::size_t width = format_.width;
  const bool all_exist = rows_.find_rest(ids, slots) == 0;
  const std::shared_ptr<std::byte> memory = context_.buffers.allocate(ids.size() * sizeof(float*));
  const std::span rows(reinterpret_cast<float**>(memory.get()), ids.size());
  const bool any_far = locate(slots, placeholder_.data(), rows.data());
  format_.narrow ? format_.narrow->gather(rows, out) : cpu::gather_rows(rows, width, out, nullptr);
  for (std::size_t i = 0; !all_exist && i < ids.size(); ++i) {
    if (slots[i] != 0) continue;
    absent == Absent::zeros ? void(std::fill_n(out + i * width, width, 0.0F))
                            : read_first(ids[i], out + i * width);
  }
  return any_far;
}

void HostStorage::read_first(std::int64_t id, float* values) const {
  first_values_.fill(id, {values, format_.width});
  if (format_.narrow) format_.narrow->round(values);
}

void HostStorage::warm(std::span<const std::uint32_t> slots, std::size_t bytes_max) {
  constexpr std::size_t line_floats = 16;
  const std::size_t floats = row_floats_;
  const std::size_t count = bytes_max / (std::max(floats, line_floats) * sizeof(float));
  for (const float* row : addresses_of(slots.first(std::min(slots.size(), count)))) {
    for (std::size_t at = 0; row != nullptr && at < floats; at += line_floats)
      __builtin_prefetch(row + at, 0, 2);
  }
}

RowBlock HostStorage::get(const Array<std::int64_t>& ids, const Optimizer& optimizer) {
  const std::size_t width = format_.width;
  const std::size_t floats = width + state_floats();
  std::vector<float> rows(ids.size() * floats);
  const auto take = [&](std::size_t i, const float* row) {
    format_.read(row, &rows[i * floats]);
    std::copy_n(row + format_.value_floats, state_floats(), &rows[i * floats] + width);
  };
  const Slots slots = find(ids.span());
  const std::span<float*> near = addresses_of(slots);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (near[i] != nullptr) take(i, near[i]);
    if (slots[i] != 0) continue;
    read_first(ids.data()[i], &rows[i * floats]);
    initialise_state(optimizer, width, &rows[i * floats] + width);
  }
  visit_far(slots, take);
  return {ids, Array(std::move(rows)), true};
}

bool HostStorage::update(const RowGradients& gradients, const UpdateRule& rule) {
  const std::span<std::uint32_t> slots = find(gradients.ids, gradients.slots);
  if (!admission_ || std::ranges::count(slots, 0U) == 0)
    return update_found(gradients, slots, rule);

  const std::span<const std::uint32_t> admitted = admission_->admit(gradients, slots, rule.clock);
  const auto memory =
      context_.buffers.allocate(admitted.size() * (sizeof(std::int64_t) + sizeof(float*)));
  auto* ids = reinterpret_cast<std::int64_t*>(memory.get());
  auto* values = reinterpret_cast<const float**>(ids + admitted.size());
  for (std::size_t i = 0; i < admitted.size(); ++i) {
    ids[i] = gradients.ids[admitted[i]];
    slots[i] = slots[admitted[i]];
    values[i] = gradients.values.row(admitted[i], format_.width);
  }
  return update_found({{ids, admitted.size()}, {nullptr, values, gradients.values.divisor}},
                      slots.first(admitted.size()), rule);
}

std::size_t HostStorage::charge_missing(Slots slots) {
  const auto missing = static_cast<std::size_t>(std::ranges::count(slots, 0U));
  const std::size_t piece = begin_write(missing);
  charge(missing, 0);
  return piece;
}

bool HostStorage::update_found(const RowGradients& gradients, std::span<std::uint32_t> slots,
                               const UpdateRule& rule) {
  const std::size_t piece = charge_missing(slots);
  bool finite = true;
  for (std::size_t first = 0, count = 0; first < slots.size(); first += count) {
    count = std::min(piece, slots.size() - first);
    const std::span<const std::int64_t> ids = gradients.ids.subspan(first, count);
    const std::span<std::uint32_t> own = slots.subspan(first, count);
    std::span<float*> rows = addresses_of(own);
    if (std::ranges::count(rows, nullptr) > 0) {
      make_room(own);
      create(ids, own, rule);
      bring_near(own, false);
      rows = addresses_of(own);
    }
    note_push(own);
    rows_.touch(own, rule.clock);
    const cpu::GradientRows values = gradients.values.from(first, format_.width);
    const bool piece_is_finite =
        format_.narrow ? format_.narrow->update(rule, ids, rows, values, context_.pool)
                       : cpu::update_rows(rule.optimizer, rule.step, rows, values, format_.width,
                                          context_.pool);
    finite = finite && piece_is_finite;
  }
  return finite;
}

void HostStorage::create(std::span<const std::int64_t> ids, std::span<std::uint32_t> slots,
                         const UpdateRule& rule) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] != 0) continue;
    slots[i] = rows_.insert(ids[i], rule.clock);
    float* row = new_row(slots[i]);
    first_values_.fill(ids[i], {format_.narrow ? first_.data() : row, format_.width});
    if (format_.narrow) format_.write(first_.data(), row);
    initialise_state(rule.optimizer, format_.width, row + format_.value_floats);
  }
}

void HostStorage::put(const RowBlock& block, const Optimizer& optimizer) {
  if (block.counts.size() > 0) return put_counts(block);
  const std::span<std::uint32_t> slots = find(block.ids.span());
  const std::size_t piece = charge_missing(slots);
  for (std::size_t first = 0, count = 0; first < slots.size(); first += count) {
    count = std::min(piece, slots.size() - first);
    // An earlier piece may have had the same id.
    if (first > 0)
      rows_.find_rest(block.ids.span().subspan(first, count), slots.subspan(first, count));
    put_piece(block, first, slots.subspan(first, count), optimizer);
  }
  // An id that came twice was charged twice.
  charge(0, 0);
}

// A new row is written at once, so that a failure later on leaves none without values.
void HostStorage::put_piece(const RowBlock& block, std::size_t first,
                            std::span<std::uint32_t> slots, const Optimizer& optimizer) {
  const std::size_t state = block.with_state ? state_floats() : 0;
  const auto write = [&](std::size_t i, float* row) {
    const float* given = block.rows.data() + (first + i) * (format_.width + state);
    format_.write(given, row);
    std::copy_n(given + format_.width, state, row + format_.value_floats);
  };
  make_room(slots);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] != 0) continue;
    const std::int64_t id = block.ids.data()[first + i];
    if (admission_) admission_->counts().erase(id);
    const std::size_t before = rows_.size();
    slots[i] = rows_.insert(id, stamp_in(block, first + i));
    if (rows_.size() == before) continue;
    float* row = new_row(std::exchange(slots[i], 0));
    if (!block.with_state) initialise_state(optimizer, format_.width, row + format_.value_floats);
    write(i, row);
  }
  rows_.announce(slots);
  bring_near(slots, state == state_floats());
  const std::span<float*> rows = addresses_of(slots);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == 0) continue;
    rows_.touch(slots.subspan(i, 1), stamp_in(block, first + i));
    write(i, rows[i]);
  }
}

void HostStorage::put_counts(const RowBlock& block) {
  Records& counts = admission_->counts();
  charge(0, count_missing(counts, block.ids.span()));
  for (std::size_t i = 0; i < block.ids.size(); ++i) {
    *counts.open(block.ids.data()[i], 0, stamp_in(block, i)) =
        std::bit_cast<float>(block.counts.data()[i]);
  }
}

std::uint64_t HostStorage::stamp_in(const RowBlock& block, std::size_t i) const {
  return block.stamps.size() == 0 ? rows_.clock() : std::min(block.stamps.data()[i], rows_.clock());
}

void HostStorage::erase(std::span<const std::int64_t> ids) {
  rows_.announce(find(ids));
  for (const std::int64_t id : ids) {
    rows_.erase(id);
    if (admission_) admission_->counts().erase(id);
  }
}

std::span<const std::int64_t> HostStorage::advance(std::uint64_t clock) {
  context_.evicted.clear();
  rows_.advance(clock, &context_.evicted);
  if (admission_) admission_->counts().advance(clock);
  return context_.evicted;
}

std::unique_ptr<Snapshot> HostStorage::snapshot(Selection selection) {
  return selection.counts ? make_snapshot(admission_->counts(), std::nullopt, selection)
                          : make_snapshot(rows_, format_, selection, far_rows());
}

void HostStorage::mark_saved(std::uint32_t link) {
  rows_.mark_saved(link);
  if (admission_) admission_->counts().mark_saved(link);
}

void HostStorage::restart_state(const Optimizer& optimizer) {
  std::vector<float> state(state_width(optimizer, format_.width));
  initialise_state(optimizer, format_.width, state.data());
  resize_rows(format_.value_floats, state);
  row_floats_ = row_floats_with(optimizer);
  charge(0, 0);
}

Usage HostStorage::usage() const {
  return {.rows = static_cast<std::int64_t>(rows_.size()),
          .waiting_ids = static_cast<std::int64_t>(admission_ ? admission_->counts().size() : 0),
          .memory_bytes = static_cast<std::int64_t>(memory_.bytes()),
          .totals = {rows_.totals().peak, admission_ ? admission_->counts().totals().peak : 0,
                     rows_.totals().expired}};
}

void HostStorage::set_totals(const TableTotals& totals) {
  rows_.set_totals({totals.peak_rows, totals.evicted_rows});
  if (admission_) admission_->counts().set_totals({totals.peak_counts});
  charge(0, 0);
}

std::size_t HostStorage::bytes_with(std::size_t rows, std::size_t counts) const {
  return row_bytes_if(rows, row_floats_) +
         (admission_ ? admission_->counts().bytes_with(counts) : 0);
}

std::size_t HostStorage::growth_for(std::size_t rows, std::size_t counts) const {
  return bytes_with(rows, counts) - bytes_with(0, 0);
}

// Any id may end up with a row. It may also need a count, unless it has a row that stays for ever.
// A row or count that expires meanwhile leaves its own place free.
std::size_t HostStorage::growth_for(std::span<const std::int64_t> ids) const {
  const std::size_t new_rows = count_missing(rows_, ids);
  std::size_t new_counts = admission_ ? count_missing(admission_->counts(), ids) : 0;
  if (!rows_.expire()) new_counts -= std::min(new_counts, ids.size() - new_rows);
  return growth_for(new_rows, new_counts);
}

std::size_t HostStorage::growth_for(const Optimizer& optimizer) const {
  const std::size_t bytes = row_bytes_if(0, row_floats_with(optimizer));
  return bytes - std::min(bytes, row_bytes_if(0, row_floats_));
}

}  // namespace gradsum::ps
