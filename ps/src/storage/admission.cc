#include "ps/src/storage/admission.h"

#include <bit>

namespace gradsum::ps {

Admission::Admission(const TableOptions& table, std::uint64_t clock)
    : min_count_(table.min_count),
      counts_({.floats = 1, .lean = true, .lifetime = table.evict_after_steps, .clock = clock}) {}

std::span<const std::uint32_t> Admission::admit(const RowGradients& pushed,
                                                std::span<const std::uint32_t> slots,
                                                std::uint64_t clock) {
  const std::span<const std::int64_t> ids = pushed.ids;
  waiting_.clear();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == 0) waiting_.push_back(ids[i]);
  }
  found_.resize(waiting_.size());
  counts_.find(waiting_, found_.data());

  admitted_.clear();
  auto found = found_.begin();
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == 0) {
      const std::uint32_t slot = *found++;
      std::int64_t count = pushed.counts.empty() ? 1 : pushed.counts[i];
      if (slot != 0) count += std::bit_cast<std::int32_t>(*counts_.store().row(slot));
      if (count < min_count_) {
        *counts_.open(ids[i], slot, clock) = std::bit_cast<float>(static_cast<std::int32_t>(count));
        continue;
      }
      if (slot != 0) counts_.erase(ids[i]);
    }
    admitted_.push_back(i);
  }
  return admitted_;
}

}  // namespace gradsum::ps
