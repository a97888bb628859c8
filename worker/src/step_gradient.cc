#include "worker/src/step_gradient.h"

#include <algorithm>
#include <utility>

#include "kernels/src/cpu/rows.h"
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
    store(first_->grouping.distinct(), first_sums_.data());
    first_.reset();
    first_sums_ = {};
  }
  const std::span<const std::int64_t> ids = lookup->grouping.distinct();
  std::vector<std::uint32_t> slots(ids.size());
  index_->find(ids, slots.data());
  auto* rows = sums.data<float>();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == 0) continue;
    const std::span row(rows + i * width_, width_);
    const float* total = &totals_[(slots[i] - 1) * width_];
    for (std::size_t column = 0; column < width_; ++column) row[column] += total[column];
    if (!cpu::all_finite(row)) return ids[i];
  }
  store(ids, rows);
  return std::nullopt;
}

void StepGradient::store(std::span<const std::int64_t> ids, const float* rows) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::size_t slot = index_->insert(ids[i], static_cast<std::uint32_t>(ids_.size() + 1));
    if (slot > ids_.size()) {
      ids_.push_back(ids[i]);
      totals_.resize(slot * width_);
    }
    std::copy_n(rows + i * width_, width_, &totals_[(slot - 1) * width_]);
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
    std::vector<std::int64_t> ids(partition.places.size());
    std::vector<float> rows(ids.size() * width_);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      ids[partition.places[i]] = ids_[i];
      std::copy_n(&totals_[i * width_], width_, &rows[partition.places[i] * width_]);
    }
    const bool moved = !ids.empty();
    deal(ps::Array(std::move(moved ? ids : ids_)), ps::Array(std::move(moved ? rows : totals_)),
         partition.offsets);
  }
  *this = StepGradient(width_);
}

}  // namespace gradsum::detail
