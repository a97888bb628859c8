#include "ps/src/metrics/meter.h"

#include <algorithm>
#include <utility>

#include "ps/src/metrics/counter_registry.h"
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
    : options_(options),
      catalog_(catalog),
      counters_(std::make_shared<LiveCounters>()),
      arrivals_(static_cast<std::size_t>(options.workers)) {
  counters_->shard = options.shard;
  counters_->replica = options.replica;
  counters_->workers = decltype(counters_->workers)(arrivals_.size());
  if (options.registry) options.registry->post(counters_);
}

Meter::Time Meter::now() {
  if (!now_) now_ = std::chrono::steady_clock::now();
  return *now_;
}

void Meter::pulled(const Pull& request, const Rows& rows) {
  if (request.table >= counters_->tables.size()) list_tables();
  auto& counts = counters_->tables[request.table].counts;
  counts[table_count::pulled_rows].add(std::ssize(request.ids));
  counts[table_count::pulled_bytes].add(bytes_of(request.ids, rows.values, rows.narrow));
  pulling_ = true;
}

void Meter::count_pushes(const Step& step) {
  for (const Update& update : step.updates) {
    if (update.table >= counters_->tables.size()) list_tables();
    auto& counts = counters_->tables[update.table].counts;
    counts[table_count::pushed_rows].add(std::ssize(update.ids));
    counts[table_count::pushed_bytes].add(
        bytes_of(update.ids, update.gradients, update.narrow, update.counts));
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
  // Under stale:N the waits for a worker's steps overlap, and no moment may count twice.
  counters_->workers[worker][worker_count::waited_for_ns].add(
      in_ns(now() - std::max(open->since, previous)));
}

void Meter::left(int worker) {
  if (!open_.empty() && open_.back().alone && open_.back().first_worker == worker) open_.pop_back();
}

void Meter::applying(bool flush) {
  flushing_ = flush;
  now();
  if (!flushing_ && !open_.empty() && open_.front().first_worker != latest_) {
    counters_->workers[latest_][worker_count::steps_last].add(1);
  }
}

void Meter::applied() {
  const Time start = now();
  now_.reset();
  auto& counts = counters_->counts;
  counts[shard_count::apply_ns].add(in_ns(now() - start));
  if (Timeline* timeline = options_.registry ? options_.registry->timeline() : nullptr) {
    timeline->add_shard_span(options_.shard, options_.replica, flushing_ ? "flush" : "apply", start,
                             now());
  }
  if (std::exchange(flushing_, false)) return;

  const std::int64_t step_ns = in_ns(now() - (open_.empty() ? start : open_.front().since));
  if (!open_.empty()) open_.pop_front();
  counts[shard_count::steps].add(1);
  counts[shard_count::step_ns].add(step_ns);
  counts[shard_count::step_ns_max].set(std::max(step_ns, counts[shard_count::step_ns_max].get()));
  const auto bucket = std::ranges::lower_bound(step_ns_bounds, step_ns) - step_ns_bounds.begin();
  counts[shard_count::buckets + bucket].add(1);
}

void Meter::handled() {
  now_.reset();
  // Other threads may not ask the storage, so its sizes are copied for them.
  if (!std::exchange(pulling_, false) && options_.registry) count_usage();
}

Counted Meter::read() {
  count_usage();
  return counters_->read().counts;
}

void Meter::list_tables() {
  const std::span<const Catalog::Entry> entries = catalog_.entries();
  std::deque<LiveCounters::Table>& tables = counters_->tables;
  // The last ones may have been retracted, and others declared in their place.
  std::size_t same = std::min(tables.size(), entries.size());
  while (same > 0 && tables[same - 1].name != name_of(entries[same - 1].declaration)) --same;
  if (same == tables.size() && same == entries.size()) return;
  const std::lock_guard lock(counters_->mutex);
  while (tables.size() > same) tables.pop_back();
  for (const Catalog::Entry& entry : entries.subspan(same)) {
    tables.emplace_back().name = name_of(entry.declaration);
  }
}

void Meter::count_usage() {
  list_tables();
  auto table = counters_->tables.begin();
  for (const Catalog::Entry& entry : catalog_.entries()) {
    const Usage usage = entry.usage();
    auto& counts = table++->counts;
    counts[table_count::rows].set(usage.rows);
    counts[table_count::waiting_ids].set(usage.waiting_ids);
    counts[table_count::evicted_rows].set(static_cast<std::int64_t>(usage.totals.evicted_rows));
    counts[table_count::memory_bytes].set(usage.memory_bytes);
  }
}

}  // namespace gradsum::ps
