#include "ps/src/server/admission.h"

#include <cstring>

namespace gradsum::ps {

Admission::Admission(const TableOptions& table, std::uint64_t clock)
    : min_count_(table.min_count),
      counts_({.floats = 1,
               .index = Records::Index::lean,
               .lifetime = table.evict_after_steps,
               .clock = clock}) {}

void Admission::add_occurrences(const Change& change, std::span<const std::uint32_t> groups) {
  std::size_t position = 0;
  for (const Update* update : change.updates) {
    for (std::size_t i = 0; i < update->ids.size(); ++i, ++position) {
      occurrences_[groups.empty() ? i : groups[position]] +=
          update->counts.size() == 0 ? 1 : update->counts.data()[i];
    }
  }
}

std::span<const std::uint32_t> Admission::admit(const Change& change,
                                                std::span<const std::int64_t> ids,
                                                std::span<const std::uint32_t> groups,
                                                std::span<const std::uint32_t> slots) {
  occurrences_.assign(ids.size(), 0);
  add_occurrences(change, groups);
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
      std::uint32_t slot = *found++;
      std::int32_t count = 0;
      if (slot != 0) std::memcpy(&count, counts_.store().row(slot), sizeof count);
      if (count + occurrences_[i] < min_count_) {
        count += static_cast<std::int32_t>(occurrences_[i]);
        if (slot == 0) slot = counts_.insert(ids[i], change.clock).first;
        std::memcpy(counts_.store().row(slot), &count, sizeof count);
        counts_.touch({&slot, 1}, change.clock);
        continue;
      }
      if (slot != 0) counts_.erase(ids[i]);
    }
    admitted_.push_back(i);
  }
  return admitted_;
}

}  // namespace gradsum::ps
