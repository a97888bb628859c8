#include "worker/src/cache/hot_set.h"

#include <algorithm>

#include "core/src/hash.h"

namespace gradsum::detail {

std::size_t HotSet::home(std::int64_t id) const {
  return mix(static_cast<std::uint64_t>(id)) & (entries_.size() - 1);
}

std::size_t HotSet::probe(std::int64_t id) const {
  std::size_t place = home(id);
  while (entries_[place].slot != none && entries_[place].id != id) {
    place = (place + 1) & (entries_.size() - 1);
  }
  return place;
}

// Each later entry of the run moves back into the gap, unless that is before its home.
void HotSet::erase(std::int64_t id) {
  const std::size_t mask = entries_.size() - 1;
  std::size_t gap = probe(id);
  for (std::size_t next = (gap + 1) & mask; entries_[next].slot != none; next = (next + 1) & mask) {
    if (((next - home(entries_[next].id)) & mask) < ((next - gap) & mask)) continue;
    entries_[gap] = entries_[next];
    gap = next;
  }
  entries_[gap] = {};
}

std::span<const std::uint32_t> HotSet::use(std::span<const std::int64_t> ids) {
  constexpr std::size_t ahead = 16;
  found_.resize(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + ahead < ids.size()) __builtin_prefetch(&entries_[home(ids[i + ahead])]);
    found_[i] = find(ids[i]);
  }
  if (size() + static_cast<std::size_t>(std::ranges::count(found_, none)) > capacity_) {
    if (frequencies_.reserve(std::max(capacity_, ids.size()))) ranks_.clear();
  }
  if (frequencies_.active() && frequencies_.count(ids)) ranks_.clear();
  return found_;
}

std::uint32_t HotSet::admit(std::int64_t id) {
  auto slot = static_cast<std::uint32_t>(size());
  if (size() < capacity_) {
    if (2 * size() >= entries_.size()) {
      entries_.assign(2 * entries_.size(), {});
      for (std::uint32_t old = 0; old < slot; ++old) entries_[probe(ids_[old])] = {ids_[old], old};
    }
    ids_.push_back(id);
  } else {
    if (!frequencies_.active()) return none;
    const std::uint8_t frequency = frequencies_.of(id);
    slot = take_rarest(frequency);
    if (slot == none) return none;
    ranks_[frequency].push_back(slot);
    erase(ids_[slot]);
    ids_[slot] = id;
  }
  entries_[probe(id)] = {id, slot};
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
  if (!ids_.empty()) std::ranges::fill(entries_, Entry{});
  ids_.clear();
  ranks_.clear();
}

}  // namespace gradsum::detail
