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

bool is_linear(const Optimizer& optimizer) {
  const auto* sgd = std::get_if<Sgd>(&optimizer);
  return sgd != nullptr && sgd->momentum == 0 && sgd->weight_decay == 0;
}

}  // namespace

HeldGradients::HeldGradients(const TableOptions& options, std::uint32_t table)
    : table_(table),
      width_(static_cast<std::size_t>(options.dim)),
      wire_(options.wire),
      evict_after_steps_(options.evict_after_steps),
      slots_(static_cast<std::size_t>(options.cache_rows)),
      lr_(ps::lr_of(options.optimizer)),
      renewed_(static_cast<std::size_t>(options.cache_rows)) {}

void HeldGradients::filter(Job& job, const Optimizer& optimizer, ps::Updates& updates) {
  const Window window(job);
  const bool has_new_lr = std::exchange(lr_, ps::lr_of(optimizer)) != ps::lr_of(optimizer);
  if (job.steps() < direct_until_) return;
  // No later step would come in time.
  if (job.left() || (evict_after_steps_ && std::cmp_less_equal(*evict_after_steps_, window.length)))
    return;
  // The earlier steps' gradients get the earlier rate, where that takes no run of its own.
  if ((has_new_lr && is_linear(optimizer)) || !fits(updates, window.length))
    send_early(job, optimizer);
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

bool HeldGradients::fits(const ps::Updates& updates, std::uint64_t window_steps) {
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

void HeldGradients::release(const Job& job, ps::Updates& updates) {
  if (!held_.ids.empty()) {
    updates.resize(static_cast<std::size_t>(job.shards()), {.table = table_});
    for (ps::Update& update : updates) update.pushed = true;
    deal_rows(held_.view(), width_, job.buffers(), updates);
  }
  held_.clear();
  slots_.clear();
}

ps::Updates HeldGradients::take(const Job& job) {
  ps::Updates updates;
  release(job, updates);
  narrow_updates(updates, wire_, job.buffers());
  return updates;
}

ps::Updates HeldGradients::take_all(const Job& job, const Optimizer& optimizer) {
  // A row that one worker holds and another sends would be run twice in every step that a
  // collective follows. So while collectives come that often, nothing is held.
  if (!is_linear(optimizer) && (!held_.ids.empty() || job.steps() < direct_until_)) {
    direct_until_ = job.steps() + Window(job).length;
  }
  renewed_.clear();
  return take(job);
}

void HeldGradients::send_early(Job& job, const Optimizer& optimizer) {
  ps::Updates updates = take(job);
  job.flush(updates, is_linear(optimizer) ? ps::Flush::When::now : ps::Flush::When::later);
}

void HeldGradients::before_assign(Job& job, const Optimizer& optimizer) {
  if (is_linear(optimizer)) send_early(job, optimizer);
}

void HeldGradients::discard(std::span<const std::int64_t> ids) {
  std::vector<bool> assigned(held_.ids.size());
  for (const std::int64_t id : ids) {
    if (const std::uint32_t slot = slots_.find(id); slot != HotSet::none) assigned[slot] = true;
  }
  const RowList all = std::exchange(held_, {});
  slots_.clear();
  for (std::size_t i = 0; i < all.ids.size(); ++i) {
    if (assigned[i]) continue;
    slots_.admit(all.ids[i]);
    held_.append(all.view(), i, width_);
  }
}

}  // namespace gradsum::detail
