#include "worker/src/cache/held_gradients.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/src/cpu/halves.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/cache/window.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

RowsView rows_of(const ps::Update& update) {
  return {update.ids.span(), update.gradients.span(), update.counts.span()};
}

}  // namespace

HeldGradients::HeldGradients(const TableOptions& options, std::uint32_t table)
    : table_(table),
      width_(static_cast<std::size_t>(options.dim)),
      wire_(options.wire),
      evict_after_steps_(options.evict_after_steps),
      slots_(static_cast<std::size_t>(options.cache_rows)),
      renewed_(static_cast<std::size_t>(options.cache_rows)) {}

void HeldGradients::filter(Job& job, std::vector<ps::Update>& updates) {
  const Window window(job);
  // No later step would come in time.
  if (job.left() || (evict_after_steps_ && std::cmp_less_equal(*evict_after_steps_, window.length)))
    return;
  // The earlier steps' gradients are due the earlier rate.
  if (!updates.empty() && updates.front().lr) flush(job);
  if (!fits(updates, window.length)) flush(job);

  if (job.steps() == window.last()) {
    for (const ps::Update& update : updates) gather(rows_of(update), held_);
    renewed_.clear();
    if (evict_after_steps_) {
      renewed_.use(held_.ids);
      for (const std::int64_t id : held_.ids) renewed_.admit(id);
    }
    release(job, updates);
    small_ = true;
  } else if (!updates.empty()) {
    // All sums first, so that an id that then loses its slot leaves as one row.
    for (const ps::Update& update : updates) gather(rows_of(update), fresh_);
    if (evict_after_steps_) renewed_.use(fresh_.ids);
    for (std::size_t i = 0; i < fresh_.ids.size(); ++i) hold(fresh_.view(), i);
    deal_rows(leaving_.view(), width_, job.buffers(), updates);
    fresh_.clear();
    leaving_.clear();
  }
}

bool HeldGradients::fits(const std::vector<ps::Update>& updates, std::uint64_t window_steps) {
  const float limit = ps::overflow_limit(wire_);
  const float small = std::nextafter(limit, 0.0F) / static_cast<float>(window_steps + 1);
  small_ = small_ && std::ranges::all_of(updates, [&](const ps::Update& update) {
             return cpu::all_below(update.gradients.span(), small);
           });
  if (small_) return true;
  for (const ps::Update& update : updates) {
    const RowsView rows = rows_of(update);
    for (std::size_t i = 0; i < rows.ids.size(); ++i) {
      const std::uint32_t slot = slots_.find(rows.ids[i]);
      const auto sum_fits = [&](float a, float b) { return std::abs(a + b) < limit; };
      if (slot != HotSet::none &&
          !std::ranges::equal(rows.row(i, width_), held_.view().row(slot, width_), sum_fits)) {
        return false;
      }
    }
  }
  return true;
}

void HeldGradients::gather(const RowsView& rows, RowList& rest) {
  const std::span<const std::uint32_t> slots = slots_.use(rows.ids);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const std::uint32_t slot = slots[i];
    if (slot == HotSet::none) {
      rest.append(rows, i, width_);
      continue;
    }
    float* sum = &held_.values[slot * width_];
    for (const float value : rows.row(i, width_)) *sum++ += value;
    if (!rows.counts.empty()) held_.counts[slot] = add_counts(held_.counts[slot], rows.counts[i]);
  }
}

void HeldGradients::hold(const RowsView& rows, std::size_t i) {
  const std::uint32_t slot =
      outlives_window(rows.ids[i]) ? slots_.admit(rows.ids[i]) : HotSet::none;
  if (slot == HotSet::none) return leaving_.append(rows, i, width_);
  if (slot == held_.ids.size()) return held_.append(rows, i, width_);
  leaving_.append(held_.view(), slot, width_);
  held_.ids[slot] = rows.ids[i];
  std::ranges::copy(rows.row(i, width_), &held_.values[slot * width_]);
  if (!rows.counts.empty()) held_.counts[slot] = rows.counts[i];
}

bool HeldGradients::outlives_window(std::int64_t id) {
  if (!evict_after_steps_ || renewed_.find(id) != HotSet::none) return true;
  renewed_.admit(id);
  return false;
}

void HeldGradients::release(const Job& job, std::vector<ps::Update>& updates) {
  if (!held_.ids.empty()) {
    updates.resize(static_cast<std::size_t>(job.shards()), {.table = table_});
    for (ps::Update& update : updates) update.pushed = true;
    deal_rows(held_.view(), width_, job.buffers(), updates);
  }
  held_.clear();
  slots_.clear();
}

void HeldGradients::flush(Job& job) {
  std::vector<ps::Update> updates;
  release(job, updates);
  narrow_updates(updates, wire_, job.buffers());
  job.flush(updates);
}

void HeldGradients::forget() { renewed_.clear(); }

}  // namespace gradsum::detail
