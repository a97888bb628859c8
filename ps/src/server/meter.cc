#include "ps/src/server/meter.h"

#include <algorithm>
#include <utility>

#include "ps/src/server/board.h"
#include "ps/src/server/timeline.h"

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
      sheet_(std::make_shared<Sheet>()),
      arrivals_(static_cast<std::size_t>(options.workers)) {
  sheet_->shard = options.shard;
  sheet_->replica = options.replica;
  sheet_->workers = decltype(sheet_->workers)(arrivals_.size());
  if (options.board) options.board->post(sheet_);
}

Meter::Time Meter::now() {
  if (!now_) now_ = std::chrono::steady_clock::now();
  return *now_;
}

void Meter::pulled(const Pull& request, const Rows& rows) {
  if (request.table >= sheet_->tables.size()) list_tables();
  auto& counts = sheet_->tables[request.table].counts;
  counts[table_count::pulled_rows].add(std::ssize(request.ids));
  counts[table_count::pulled_bytes].add(bytes_of(request.ids, rows.values, rows.narrow));
  pulling_ = true;
}

void Meter::count_pushes(const Step& step) {
  for (const Update& update : step.updates) {
    if (update.table >= sheet_->tables.size()) list_tables();
    auto& counts = sheet_->tables[update.table].counts;
    counts[table_count::pushed_rows].add(std::ssize(update.ids));
    counts[table_count::pushed_bytes].add(
        bytes_of(update.ids, update.gradients, update.narrow, update.counts));
  }
}

void Meter::received(int worker, const Step& step) {
  count_pushes(step);
  if (step.consistency.async || options_.workers == 1) return;
  const Time previous = std::exchange(arrivals_[worker], now());
  const auto open = std::ranges::lower_bound(open_, step.number, {}, &Open::number);
  if (open == open_.end()) return open_.push_back({step.number, now(), worker});
  open->alone = false;
  // Under stale:N the waits for a worker's steps overlap, and no moment may count twice.
  sheet_->workers[worker][worker_count::waited_for_ns].add(
      in_ns(now() - std::max(open->since, previous)));
}

void Meter::left(int worker) {
  if (!open_.empty() && open_.back().alone && open_.back().first_worker == worker) open_.pop_back();
}

void Meter::applying(int worker, bool flush) {
  flushing_ = flush;
  now();
  if (!flushing_ && !open_.empty() && open_.front().first_worker != worker) {
    sheet_->workers[worker][worker_count::steps_last].add(1);
  }
}

void Meter::applied(std::span<const Step* const> /*steps*/) {
  const Time start = now();
  now_.reset();
  auto& counts = sheet_->counts;
  counts[shard_count::apply_ns].add(in_ns(now() - start));
  if (Timeline* timeline = options_.board ? options_.board->timeline() : nullptr) {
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
  // Other threads may not ask the stores.
  if (!std::exchange(pulling_, false) && options_.board) count_usage();
}

Counted Meter::read() {
  count_usage();
  return sheet_->read().counts;
}

void Meter::list_tables() {
  const std::span<const Catalog::Entry> entries = catalog_.entries();
  std::deque<Sheet::Table>& tables = sheet_->tables;
  // The last ones may have been retracted, and others declared in their place.
  std::size_t same = std::min(tables.size(), entries.size());
  while (same > 0 && tables[same - 1].name != name_of(entries[same - 1].declaration)) --same;
  if (same == tables.size() && same == entries.size()) return;
  const std::lock_guard lock(sheet_->mutex);
  while (tables.size() > same) tables.pop_back();
  for (const Catalog::Entry& entry : entries.subspan(same)) {
    tables.emplace_back().name = name_of(entry.declaration);
  }
}

void Meter::count_usage() {
  list_tables();
  auto table = sheet_->tables.begin();
  for (const Catalog::Entry& entry : catalog_.entries()) {
    // A load that ran out of memory leaves a table with no store.
    const Usage usage = entry.store ? entry.store->usage() : Usage{};
    auto& counts = table++->counts;
    counts[table_count::rows].set(usage.rows);
    counts[table_count::waiting_ids].set(usage.waiting_ids);
    counts[table_count::evicted_rows].set(usage.evicted_rows);
    counts[table_count::memory_bytes].set(usage.memory_bytes);
  }
}

}  // namespace gradsum::ps
