#include "worker/src/step_gradient.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "worker/src/variable.h"

namespace gradsum::detail {

std::optional<std::int64_t> StepGradient::add(std::shared_ptr<LookupState> lookup,
                                              const Tensor& sums) {
  if (empty()) {
    first_ = std::move(lookup);
    first_sums_ = share(sums);
    return std::nullopt;
  }
  if (first_) {
    index_ = std::make_unique<ps::HashIndex>();
    accumulate(first_->grouping.distinct(), first_sums_.data());
    first_.reset();
    first_sums_ = {};
  }
  const std::span<const std::int64_t> ids = lookup->grouping.distinct();
  std::vector<std::uint32_t> slots(ids.size());
  index_->find(ids, slots.data());
  const auto* rows = sums.data<const float>();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == 0) continue;
    const double* total = &totals_[(slots[i] - 1) * width_];
    for (std::size_t column = 0; column < width_; ++column) {
      if (std::abs(total[column] + rows[i * width_ + column]) > std::numeric_limits<float>::max())
        return ids[i];
    }
  }
  accumulate(ids, rows);
  return std::nullopt;
}

void StepGradient::accumulate(std::span<const std::int64_t> ids, const float* rows) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::size_t slot = index_->insert(ids[i], static_cast<std::uint32_t>(ids_.size() + 1));
    if (slot > ids_.size()) {
      ids_.push_back(ids[i]);
      totals_.resize(slot * width_, -0.0);
    }
    double* total = &totals_[(slot - 1) * width_];
    for (std::size_t column = 0; column < width_; ++column)
      total[column] += rows[i * width_ + column];
  }
}

void StepGradient::take(std::span<ps::Update> updates) {
  const auto deal = [&](const ps::Array<std::int64_t>& ids, const ps::Array<float>& rows,
                        const std::vector<std::size_t>& offsets) {
    for (std::size_t shard = 0; shard < updates.size(); ++shard) {
      updates[shard].ids = ids.part(offsets[shard], offsets[shard + 1]);
      updates[shard].gradients = rows.part(offsets[shard] * width_, offsets[shard + 1] * width_);
    }
  };
  if (first_) {
    deal({first_, first_->grouping.distinct()}, first_sums_, first_->partition.offsets);
  } else {
    ps::Partition partition;
    partition.build(ids_, static_cast<int>(updates.size()));
    std::vector<std::int64_t> ids(ids_.size());
    std::vector<float> rows(totals_.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::size_t place = partition.places.empty() ? i : partition.places[i];
      ids[place] = ids_[i];
      std::copy_n(&totals_[i * width_], width_, &rows[place * width_]);
    }
    deal(ps::Array(std::move(ids)), ps::Array(std::move(rows)), partition.offsets);
  }
  *this = StepGradient(width_);
}

}  // namespace gradsum::detail
