#include "worker/src/step_gradient.h"

#include <cmath>
#include <limits>
#include <utility>

#include "ps/src/protocol/narrow.h"
#include "worker/src/row_list.h"

namespace gradsum::detail {

std::optional<StepGradient::Overflow> StepGradient::overflow(const Push& push, float limit) {
  const std::span<const std::int64_t> ids = push.lookup->grouping.distinct();
  const std::span<const float> sums = push.sums.span();
  if (empty()) {
    const std::optional<std::size_t> bad = ps::first_not_below(sums, limit);
    if (!bad) return std::nullopt;
    return Overflow{ids[*bad / width_], sums[*bad]};
  }
  start_totals();
  std::vector<std::uint32_t> slots(ids.size());
  index_->find(ids, slots.data());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    for (std::size_t column = 0; column < width_; ++column) {
      const double before = slots[i] == 0 ? 0 : totals_[(slots[i] - 1) * width_ + column];
      const double total = before + sums[i * width_ + column];
      if (!(std::abs(total) <= std::numeric_limits<float>::max()) ||
          std::abs(static_cast<float>(total)) >= limit) {
        return Overflow{ids[i], total};
      }
    }
  }
  return std::nullopt;
}

void StepGradient::add(Push push) {
  if (empty()) {
    first_ = std::move(push);
    return;
  }
  start_totals();
  accumulate(push);
}

void StepGradient::start_totals() {
  if (index_) return;
  index_ = std::make_unique<ps::HashIndex>();
  accumulate(std::exchange(first_, {}));
}

void StepGradient::accumulate(const Push& push) {
  const std::span<const std::int64_t> ids = push.lookup->grouping.distinct();
  const float* rows = push.sums.data();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::size_t slot = index_->insert(ids[i], static_cast<std::uint32_t>(ids_.size() + 1));
    if (slot > ids_.size()) {
      ids_.push_back(ids[i]);
      totals_.resize(slot * width_, -0.0);
    }
    double* total = &totals_[(slot - 1) * width_];
    for (std::size_t column = 0; column < width_; ++column)
      total[column] += rows[i * width_ + column];
    if (push.counts.size() == 0) continue;
    counts_.resize(ids_.size());
    counts_[slot - 1] = add_counts(counts_[slot - 1], push.counts.data()[i]);
  }
}

void StepGradient::take(std::span<ps::Update> updates, const BufferPool& buffers) {
  if (const std::shared_ptr<LookupState>& lookup = first_.lookup) {
    split_rows({lookup, lookup->grouping.distinct()}, first_.sums, first_.counts,
               lookup->partition.offsets, width_, updates);
  } else {
    const std::vector<float> rows(totals_.begin(), totals_.end());
    deal_rows({ids_, rows, counts_}, width_, buffers, updates);
  }
  *this = StepGradient(width_);
}

}  // namespace gradsum::detail
