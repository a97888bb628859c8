#include "worker/src/cache/hot_set.h"

#include <algorithm>

namespace gradsum::detail {

std::uint32_t HotSet::find(std::int64_t id) const {
  std::uint32_t slot = 0;
  index_.find({&id, 1}, &slot);
  return slot - 1;
}

std::span<const std::uint32_t> HotSet::use(std::span<const std::int64_t> ids) {
  found_.resize(ids.size());
  index_.find(ids, found_.data());
  for (std::uint32_t& slot : found_) --slot;
  if (size() + static_cast<std::size_t>(std::ranges::count(found_, none)) > capacity_) {
    if (frequencies_.reserve(std::max(capacity_, ids.size()))) ranks_.clear();
  }
  if (frequencies_.active() && frequencies_.count(ids)) ranks_.clear();
  return found_;
}

std::uint32_t HotSet::admit(std::int64_t id) {
  auto slot = static_cast<std::uint32_t>(size());
  if (size() < capacity_) {
    ids_.push_back(id);
  } else {
    if (!frequencies_.active()) return none;
    const std::uint8_t frequency = frequencies_.of(id);
    slot = take_rarest(frequency);
    if (slot == none) return none;
    ranks_[frequency].push_back(slot);
    index_.erase(ids_[slot]);
    ids_[slot] = id;
  }
  index_.insert(id, slot + 1);
  return slot;
}

std::uint32_t HotSet::take_rarest(std::uint8_t limit) {
  if (ranks_.empty()) {
    ranks_.resize(UINT8_MAX + 1);
    for (std::uint32_t slot = 0; slot < size(); ++slot) {
      ranks_[frequencies_.of(ids_[slot])].push_back(slot);
    }
  }
  for (std::size_t rank = 0; rank < limit; ++rank) {
    while (!ranks_[rank].empty()) {
      const std::uint32_t slot = ranks_[rank].back();
      ranks_[rank].pop_back();
      const std::uint8_t frequency = frequencies_.of(ids_[slot]);
      if (frequency <= rank) return slot;
      ranks_[frequency].push_back(slot);
    }
  }
  return none;
}

void HotSet::clear() {
  index_.clear();
  ids_.clear();
  ranks_.clear();
}

}  // namespace gradsum::detail
