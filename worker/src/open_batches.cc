#include "worker/src/open_batches.h"

#include <algorithm>
#include <utility>

#include "worker/src/job.h"

namespace gradsum::detail {
namespace {

/// A prefetch that is never pulled must not keep its rows. Past any limit its pull is a plain one.
constexpr std::size_t prefetches_max = 1024;
constexpr std::size_t prefetch_bytes_max = std::size_t{256} << 20;
constexpr std::uint64_t prefetch_steps_max = 16;

}  // namespace

OpenBatches::LookupPointer OpenBatches::find(const Tensor& ids) const {
  if (latest_ && latest_->matches(ids)) return latest_;
  for (const std::shared_ptr<Prefetch>& each : prefetches_) {
    if (each->matches(ids)) return each->lookup();
  }
  return nullptr;
}

void OpenBatches::note_pull(const LookupPointer& lookup) {
  if (!lookup->on_gpu) latest_ = lookup;
}

std::uint64_t OpenBatches::begin() {
  ++batches_;
  kept_[batches_ % kept_.size()] = {batches_};
  return batches_;
}

void OpenBatches::hold(std::shared_ptr<Prefetch> prefetch) {
  prefetches_.push_back(std::move(prefetch));
  std::size_t bytes = 0;
  for (const std::shared_ptr<Prefetch>& each : prefetches_) bytes += each->bytes();
  // A loop needs two: the batch that it is about to pull, and the next.
  while (prefetches_.size() > (bytes > prefetch_bytes_max ? 2 : prefetches_max)) {
    const std::shared_ptr<Prefetch> oldest = std::move(prefetches_.front());
    prefetches_.pop_front();
    bytes -= oldest->bytes();
    // Or prefetches would pile up in front of a slow server.
    finish_lookup(*oldest->lookup());
    oldest->take_rows();
  }
}

void OpenBatches::expire(std::uint64_t steps) {
  // After a load the steps may be fewer than before, and then the difference is huge.
  while (!prefetches_.empty() && steps - prefetches_.front()->step() >= prefetch_steps_max)
    prefetches_.pop_front();
}

std::shared_ptr<Prefetch> OpenBatches::claim(const LookupPointer& lookup) {
  const auto found = std::ranges::find(prefetches_, lookup, &Prefetch::lookup);
  if (found == prefetches_.end()) return nullptr;
  std::shared_ptr<Prefetch> claimed = std::move(*found);
  prefetches_.erase(found);
  return claimed;
}

DistinctRows OpenBatches::plan(Job& job, RowSource source, const LookupPointer& lookup) {
  const std::shared_ptr<Prefetch> ahead = claim(lookup);
  if (std::optional<DistinctRows> rows = ahead ? ahead->take_rows() : std::nullopt) {
    note_sent(ahead->batch(), lookup);
    rows->begin_refresh(kept(lookup) != ahead->batch() || job.outlives_faults());
    return std::move(*rows);
  }
  if (source.batch == 0) source.batch = begin();
  return {job, source, lookup};
}

void OpenBatches::note_sent(std::uint64_t batch, const LookupPointer& lookup) {
  for (int shard = 0; shard < lookup->shards(); ++shard) {
    if (lookup->range(shard).size() > ps::batch_ids_max) return;
  }
  Kept& place = kept_[batch % kept_.size()];
  if (place.number == batch) place.lookup = lookup;
}

std::uint64_t OpenBatches::kept(const LookupPointer& lookup) const {
  std::uint64_t latest = 0;
  for (const Kept& each : kept_) {
    if (each.lookup.lock() == lookup) latest = std::max(latest, each.number);
  }
  return latest;
}

}  // namespace gradsum::detail
