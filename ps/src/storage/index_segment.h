#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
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
  using Entries = typename Entry::Vector;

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
    IndexSegment larger = {Entries(entries.size() * 3 / 2)};
    for (const Entry& entry : entries) {
      if (entry.slot != 0) larger.add(entry, hash_of(entry));
    }
    *this = std::move(larger);
  }

  /// For an entry that is not there yet.
  void add(const Entry& entry, std::uint64_t hash) {
    fill(probe(hash, [](const Entry& /*other*/) { return false; }), entry);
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

  Entries entries;
  std::size_t used = 0;
};

/// One segment while it is small, and then 64 that grow one at a time, so that growth never stalls
/// a step for long or needs much memory twice.
template <class Entry>
class SegmentedTable {
 public:
  using Segment = IndexSegment<Entry>;

  /// The low bits of a hash choose the segment, and the high ones the home.
  const Segment& of(std::uint64_t hash) const { return segments_[hash & mask_]; }
  Segment& of(std::uint64_t hash) { return segments_[hash & mask_]; }

  void prefetch(std::uint64_t hash) const {
    __builtin_prefetch(&of(hash).entries[of(hash).home(hash)]);
  }

  void clear() {
    for (Segment& segment : segments_) {
      if (std::exchange(segment.used, 0) > 0) segment.entries.assign(segment.entries.size(), {});
    }
  }

  /// The segment of `hash`, with room for one more.
  template <class HashOf>
  Segment& with_room(std::uint64_t hash, const HashOf& hash_of) {
    if (mask_ == 0 && segments_[0].used == 4096) split(hash_of);
    of(hash).make_room(hash_of);
    return of(hash);
  }

 private:
  template <class HashOf>
  void split(const HashOf& hash_of) {
    SegmentedTable many;
    many.mask_ = 63;
    many.segments_.resize(64);
    // Different sizes keep the segments from all growing in the same step.
    for (std::size_t i = 0; i < 64; ++i) many.segments_[i].entries.resize(96 + i * 3 / 4);
    for (const Entry& entry : segments_[0].entries) {
      if (entry.slot == 0) continue;
      many.of(hash_of(entry)).make_room(hash_of);
      many.of(hash_of(entry)).add(entry, hash_of(entry));
    }
    *this = std::move(many);
  }

  std::vector<Segment> segments_ = {{typename Segment::Entries(8)}};
  std::uint64_t mask_ = 0;
};

}  // namespace gradsum::ps
