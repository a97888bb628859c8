#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/src/hash.h"

namespace gradsum::ps {

/// Unrelated to the hash that chose the shard.
inline std::uint64_t index_hash(std::int64_t id) {
  return mix(static_cast<std::uint64_t>(id) + 0x2545f4914f6cdd1dULL);
}

/// A hash table with linear probing. An entry is free if its `slot` is 0, and `hash_of(entry)`
/// gives the hash of its id.
template <class Entry>
struct IndexSegment {
  /// No id's home is in the last entries, so a search can read that far past any home.
  static constexpr std::size_t spare_entries = 3;

  /// Just after it has grown by half, it is 7/15 full.
  static std::size_t bytes_for(std::size_t ids) { return ids * sizeof(Entry) * 15 / 7; }

  std::size_t home(std::uint64_t hash) const {
    return scale_hash(hash, entries.size() - spare_entries);
  }
  std::size_t after(std::size_t place) const { return place + 1 == entries.size() ? 0 : place + 1; }

  /// The entry that matches, or the free one where it would go.
  template <class Matches>
  std::size_t probe(std::uint64_t hash, const Matches& matches) const {
    std::size_t place = home(hash);
    while (entries[place].slot != 0 && !matches(entries[place])) place = after(place);
    return place;
  }

  /// For one more.
  template <class HashOf>
  void make_room(const HashOf& hash_of) {
    if (used * 10 < entries.size() * 7) return;
    IndexSegment larger = {.entries = std::vector<Entry>(entries.size() * 3 / 2), .used = used};
    const auto none = [](const Entry& /*entry*/) { return false; };
    for (const Entry& entry : entries) {
      if (entry.slot != 0) larger.entries[larger.probe(hash_of(entry), none)] = entry;
    }
    *this = std::move(larger);
  }

  /// Puts `entry` there if the place is free, and returns the slot that is there now.
  std::uint32_t fill(std::size_t place, const Entry& entry) {
    if (entries[place].slot == 0) {
      entries[place] = entry;
      ++used;
    }
    return entries[place].slot;
  }

  /// Frees the place and returns the slot that it had. Later entries move up, so that no mark is
  /// left and searches stay short however many ids pass through.
  template <class HashOf>
  std::uint32_t erase(std::size_t hole, const HashOf& hash_of) {
    const std::uint32_t slot = entries[hole].slot;
    if (slot == 0) return 0;
    for (std::size_t place = after(hole); entries[place].slot != 0; place = after(place)) {
      // The differences wrap, as the probing does.
      if (place - home(hash_of(entries[place])) < place - hole) continue;
      entries[hole] = entries[place];
      hole = place;
    }
    entries[hole] = {};
    --used;
    return slot;
  }

  std::vector<Entry> entries;
  std::size_t used = 0;
};

}  // namespace gradsum::ps
