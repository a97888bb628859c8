#include "ps/src/metrics/meter.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "ps/src/metrics/timeline.h"

namespace gradsum::ps {
namespace {

template <class... T>
std::int64_t bytes_of(const Array<T>&... arrays) {
  return static_cast<std::int64_t>((arrays.span().size_bytes() + ...));
}

std::int64_t in_ns(std::chrono::nanoseconds time) { return time.count(); }

}  // namespace

Meter::Meter(const ShardOptions& options, const Catalog& catalog)
    : options_(options), catalog_(catalog), arrivals_(static_cast<std::size_t>(options.workers)) {
  live_->reading = {options.shard, options.replica};
  counts_.workers.resize(arrivals_.size());
  if (options.registry) options.registry->post(live_);
}

Meter::Time Meter::now() {
  if (!now_) now_ = std::chrono::steady_clock::now();
  return *now_;
}

PartCounters& Meter::table(std::uint32_t number) {
  if (number >= counts_.tables.size()) count_usage();
  return counts_.tables[number];
}

void Meter::pulled(const Pull& request, const Rows& rows) {
  const std::lock_guard lock(live_->mutex);
  PartCounters& counts = table(request.table);
  counts.pulled_rows += request.since ? std::ssize(rows.changed) : std::ssize(request.ids);
  counts.pulled_bytes += (request.since ? bytes_of(rows.changed) : bytes_of(request.ids)) +
                         bytes_of(rows.values, rows.narrow);
  pulling_ = true;
}

void Meter::count_on_gpu(std::uint32_t number, std::int64_t pulled, std::int64_t pushed) {
  const std::int64_t row_bytes = 8 + 4 * catalog_.entry(number).table()->dim;
  const std::lock_guard lock(live_->mutex);
  PartCounters& counts = table(number);
  counts.pulled_rows += pulled;
  counts.pulled_bytes += pulled * row_bytes;
  counts.pushed_rows += pushed;
  counts.pushed_bytes += pushed * row_bytes;
}

void Meter::count_pushes(const Step& step) {
  const std::lock_guard lock(live_->mutex);
  for (const Update& update : step.updates) {
    table(update.table).pushed_rows += std::ssize(update.ids);
    table(update.table).pushed_bytes +=
        bytes_of(update.ids, update.gradients, update.narrow, update.counts);
  }
}

void Meter::received(int worker, const Step& step) {
  count_pushes(step);
  latest_ = worker;
  if (step.consistency.async || options_.workers == 1) return;
  const Time previous = std::exchange(arrivals_[worker], now());
  const auto open = std::ranges::lower_bound(open_, step.number, {}, &Open::number);
  if (open == open_.end()) return open_.push_back({step.number, now(), worker});
  open->alone = false;
  const std::lock_guard lock(live_->mutex);
  // Under stale:N the waits for a worker's steps overlap, and no moment may count twice.
  counts_.workers[worker].waited_for_ns += in_ns(now() - std::max(open->since, previous));
}

void Meter::left(int worker) {
  if (!open_.empty() && open_.back().alone && open_.back().first_worker == worker) open_.pop_back();
}

void Meter::applied(Time start, bool flush) {
  now_.reset();
  if (Timeline* timeline = options_.registry ? options_.registry->timeline() : nullptr) {
    timeline->add_shard_span(options_.shard, options_.replica, flush ? "flush" : "apply", start,
                             now());
  }
  const std::lock_guard lock(live_->mutex);
  counts_.apply_ns += in_ns(now() - start);
  if (flush) return;
  const std::int64_t step_ns = in_ns(now() - (open_.empty() ? start : open_.front().since));
  if (!open_.empty()) {
    counts_.workers[latest_].steps_last += open_.front().first_worker != latest_ ? 1 : 0;
    open_.pop_front();
  }
  ++counts_.steps;
  counts_.step_ns += step_ns;
  counts_.step_ns_max = std::max(step_ns, counts_.step_ns_max);
  ++live_->reading
        .step_buckets[std::ranges::lower_bound(step_ns_bounds, step_ns) - step_ns_bounds.begin()];
}

void Meter::handled() {
  now_.reset();
  // Other threads may not ask the storage, so its sizes are copied for them.
  if (std::exchange(pulling_, false) || !options_.registry) return;
  const std::lock_guard lock(live_->mutex);
  count_usage();
}

ShardCounters Meter::read() {
  const std::lock_guard lock(live_->mutex);
  count_usage();
  return counts_;
}

void Meter::count_usage() {
  const std::span<const Catalog::Entry> entries = catalog_.entries();
  std::vector<std::string>& names = live_->reading.names;
  names.resize(entries.size());
  counts_.tables.resize(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    PartCounters& counts = counts_.tables[i];
    // The last tables may have been retracted, and others declared in their place.
    if (names[i] != name_of(entries[i].declaration)) {
      names[i] = name_of(entries[i].declaration);
      counts = {};
    }
    const Usage usage = entries[i].usage();
    counts.rows = usage.rows;
    counts.waiting_ids = usage.waiting_ids;
    counts.evicted_rows = static_cast<std::int64_t>(usage.totals.evicted_rows);
    counts.memory_bytes = usage.memory_bytes;
    counts.device_bytes = usage.device_bytes;
    counts.disk = usage.disk;
  }
}

}  // namespace gradsum::ps
