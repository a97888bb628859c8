#include "worker/src/cache/cached_rows.h"

#include <gradsum/core/error.h>

#include <algorithm>
#include <utility>

#include "worker/src/cache/window.h"

namespace gradsum::detail {
namespace {

/// Has its own copy of the rows that were hits, since the cache may change before it is read.
class CachedPull final : public FutureState {
 public:
  /// `rows` has one address in `hits` for each distinct id, or null for the next row of `fetch`.
  CachedPull(Job& job, std::shared_ptr<LookupState> lookup, std::vector<const float*> rows,
             Tensor hits, std::shared_ptr<FutureState> fetch)
      : FutureState(job.weak_from_this()),
        lookup_(std::move(lookup)),
        rows_(std::move(rows)),
        hits_(std::move(hits)),
        fetch_(std::move(fetch)) {}

 private:
  Tensor assemble(Job& job, const Tensor& out) override {
    const std::int64_t dim = hits_.shape()[1];
    if (fetch_) {
      const auto* next = fetch_->get().data<const float>();
      for (const float*& row : rows_) {
        if (row == nullptr) row = std::exchange(next, next + dim);
      }
    }
    Tensor result = expand(job, *lookup_, rows_, static_cast<std::size_t>(dim), out);
    lookup_.reset();
    rows_ = {};
    hits_ = {};
    fetch_.reset();
    return result;
  }

  std::shared_ptr<LookupState> lookup_;
  std::vector<const float*> rows_;
  Tensor hits_;
  std::shared_ptr<FutureState> fetch_;
};

}  // namespace

std::shared_ptr<FutureState> CachedRows::pull(Job& job, std::shared_ptr<LookupState> lookup,
                                              TableCounters& tally) {
  const Window window(job);
  if (std::exchange(window_first_, window.first) != window.first) forget();
  // Also for ids that this worker never caches: another may have held their gradients back.
  job.finish_steps(window.past);
  keep_fetched();

  const std::size_t width = source_.width;
  const std::span<const std::int64_t> ids = lookup->grouping.distinct();
  const std::span<const std::uint32_t> slots = slots_.use(ids);
  const std::int64_t found = std::ssize(ids) - std::ranges::count(slots, HotSet::none);
  Tensor hits = job.allocate({found, static_cast<std::int64_t>(width)});
  std::vector<const float*> rows(ids.size());
  auto* next = hits.data<float>();
  missed_.clear();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == HotSet::none) {
      missed_.push_back(ids[i]);
    } else {
      rows[i] = next;
      next = std::copy_n(&values_[slots[i] * width], width, next);
    }
  }
  if (!missed_.empty()) {
    const Tensor missed = Tensor::borrow(missed_.data(), {std::ssize(missed_)});
    fetch_ = pull_rows(job, {job, source_, job.lookups().make(missed, job.shards())});
  }
  tally.cache_hits += found;
  return std::make_shared<CachedPull>(job, std::move(lookup), std::move(rows), std::move(hits),
                                      fetch_);
}

void CachedRows::keep_fetched() {
  if (!fetch_) return;
  Tensor fetched;
  try {
    fetched = std::exchange(fetch_, nullptr)->get();
  } catch (const Error&) {
    // It is for that pull's own future to throw.
    return;
  }
  const std::size_t width = source_.width;
  const auto* rows = fetched.data<const float>();
  for (std::size_t i = 0; i < missed_.size(); ++i) {
    const std::uint32_t slot = slots_.admit(missed_[i]);
    if (slot == HotSet::none) continue;
    values_.resize(std::max(values_.size(), slots_.size() * width));
    std::copy_n(rows + i * width, width, &values_[slot * width]);
  }
}

void CachedRows::forget() {
  slots_.clear();
  fetch_.reset();
}

}  // namespace gradsum::detail
