#include "worker/src/step_gradient.h"

#include <cmath>
#include <limits>
#include <utility>

#include "kernels/src/cpu/rows.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/job.h"
#include "worker/src/row_list.h"
#include "worker/src/variable.h"

namespace gradsum::detail {

std::optional<StepGradient::Overflow> StepGradient::overflow(const Job& job, const Push& push,
                                                             float limit) {
  const std::span<const std::int64_t> ids = push.lookup->grouping.distinct();
  const std::span<const float> sums = push.sums.span();
  if (empty()) {
    const std::optional<std::size_t> bad = ps::first_not_below(sums, limit);
    if (!bad) return std::nullopt;
    return Overflow{ids[*bad / width_], sums[*bad]};
  }
  start_totals(job);
  const auto fits = [&](double total) {
    return std::abs(total) <= std::numeric_limits<float>::max() &&
           std::abs(static_cast<float>(total)) < limit;
  };
  if (fits(bound_ + cpu::largest_magnitude(sums))) return std::nullopt;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::optional<std::uint32_t> number = numbering_.find(ids[i]);
    for (std::size_t column = 0; column < width_; ++column) {
      const double total =
          (number ? totals()[*number * width_ + column] : 0) + sums[i * width_ + column];
      if (!fits(total)) return Overflow{ids[i], total};
    }
  }
  return std::nullopt;
}

void StepGradient::add(const Job& job, Push push) {
  if (empty()) {
    first_ = std::move(push);
    return;
  }
  start_totals(job);
  accumulate(job, push);
}

void StepGradient::start_totals(const Job& job) {
  if (!first_.lookup) return;
  numbering_.clear(needed_);
  accumulate(job, first_);
  first_ = {};
}

void StepGradient::accumulate(const Job& job, const Push& push) {
  const std::span<const std::int64_t> ids = push.lookup->grouping.distinct();
  const std::size_t known = numbering_.size();
  if (!totals_ || known + ids.size() > capacity_) {
    const std::size_t rows = std::max({known + ids.size(), 2 * capacity_, needed_});
    std::shared_ptr<std::byte> more = job.buffers().allocate(rows * width_ * sizeof(double));
    std::copy_n(totals(), known * width_, reinterpret_cast<double*>(more.get()));
    totals_ = std::move(more);
    capacity_ = rows;
  }
  needed_ = known + ids.size();
  const std::shared_ptr<std::byte> memory =
      job.buffers().allocate(ids.size() * sizeof(std::uint32_t));
  const std::span numbers(reinterpret_cast<std::uint32_t*>(memory.get()), ids.size());
  numbering_.add(ids, numbers.data());
  cpu::add_to_totals(push.sums.data(), numbers, known, width_, totals(), &job.pool());
  bound_ += cpu::largest_magnitude(push.sums.span());
  if (push.counts.size() == 0) return;
  counts_.resize(numbering_.size());
  for (std::size_t i = 0; i < ids.size(); ++i)
    counts_[numbers[i]] = add_counts(counts_[numbers[i]], push.counts.data()[i]);
}

void StepGradient::deal(const Job& job, std::span<ps::Update> updates) {
  if (const std::shared_ptr<LookupState>& lookup = first_.lookup) {
    return split_rows({lookup, lookup->grouping.distinct()}, first_.sums, first_.counts,
                      lookup->partition.offsets, width_, updates);
  }
  partition_.build(numbering_.ids(), job.shards());
  const std::span<const std::uint32_t> places = partition_.places;
  const Tensor rows =
      job.allocate_outgoing({static_cast<std::int64_t>(numbering_.size() * width_)});
  cpu::round_totals({totals(), numbering_.size() * width_}, places, width_, rows.data<float>(),
                    &job.pool());
  split_rows(placed(numbering_.ids(), 1, places, job.buffers()), share(rows),
             placed<std::uint16_t>(counts_, 1, places, job.buffers()), partition_.offsets, width_,
             updates);
}

void StepGradient::clear() {
  first_ = {};
  totals_ = nullptr;
  capacity_ = 0;
  bound_ = 0;
  counts_.clear();
}

}  // namespace gradsum::detail
