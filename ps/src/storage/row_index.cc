#include "ps/src/storage/row_index.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ps/src/storage/arena.h"

namespace gradsum::ps {

ArrayIndex::ArrayIndex(std::size_t entries, int shards)
    : shards_(static_cast<std::uint64_t>(shards)), memory_(arena::allocate(bytes_for(entries))) {
  if (bytes_for(entries) <= arena::heap_bytes_max)
    std::fill_n(memory_.get(), bytes_for(entries), std::byte{});
}

std::uint32_t* ArrayIndex::entry(std::int64_t id) const {
  const auto bits = static_cast<std::uint64_t>(id);
  return reinterpret_cast<std::uint32_t*>(memory_.get()) + (shards_ > 1 ? bits / shards_ : bits);
}

void ArrayIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  constexpr std::size_t ahead = 48;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + ahead < ids.size()) __builtin_prefetch(entry(ids[i + ahead]));
    slots[i] = *entry(ids[i]);
  }
}

std::uint32_t ArrayIndex::insert(std::int64_t id, std::uint32_t slot) {
  std::uint32_t& stored = *entry(id);
  if (stored == 0) stored = slot;
  return stored;
}

std::uint32_t ArrayIndex::erase(std::int64_t id) { return std::exchange(*entry(id), 0); }

void ArrayIndex::prefetch(std::int64_t id) const { __builtin_prefetch(entry(id)); }

template <class Entry>
std::size_t HashedIndex<Entry>::probe(const Segment& segment, std::int64_t id,
                                      std::uint64_t hash) const {
  return segment.probe(hash, [&](const Entry& entry) { return entry.is(id, hash, store_); });
}

// A block's entries are all asked for before the first is read, so that their misses overlap.
template <class Entry>
void HashedIndex<Entry>::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  constexpr std::size_t block = 128;
  std::array<const Entry*, block> homes;  // NOLINT(*-member-init): each is set before it is read.
  for (std::size_t first = 0; first < ids.size(); first += block) {
    const std::size_t count = std::min(block, ids.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = index_hash(ids[first + i]);
      const Segment& segment = segments_.of(hash);
      homes[i] = &segment.entries[segment.home(hash)];
      __builtin_prefetch(homes[i]);
      __builtin_prefetch(reinterpret_cast<const char*>(homes[i] + Segment::spare_entries + 1) - 1);
    }
    for (std::size_t i = 0; i < count; ++i) {
      // Most ids are at home or just after it, and which it is cannot be predicted. A free entry
      // has slot 0, so it adds nothing even if its id matches.
      const std::int64_t id = ids[first + i];
      std::uint32_t slot = 0;
      std::uint32_t least = UINT32_MAX;
      if constexpr (std::is_same_v<Entry, FullEntry>) {
        for (const Entry& entry : std::span(homes[i], Segment::spare_entries + 1)) {
          slot |= entry.slot & (0U - static_cast<std::uint32_t>(entry.id == id));
          least = std::min(least, std::uint32_t{entry.slot});
        }
      }
      if ((slot | static_cast<std::uint32_t>(least == 0)) == 0) {
        const std::uint64_t hash = index_hash(id);
        const Segment& segment = segments_.of(hash);
        slot = segment.entries[probe(segment, id, hash)].slot;
      }
      slots[first + i] = slot;
    }
  }
}

template <class Entry>
std::uint32_t HashedIndex<Entry>::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_.with_room(hash, hash_of());
  return segment.fill(probe(segment, id, hash), Entry::of(id, hash, slot));
}

template <class Entry>
std::uint32_t HashedIndex<Entry>::erase(std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  return segments_.of(hash).erase(probe(segments_.of(hash), id, hash), hash_of());
}

template class HashedIndex<FullEntry>;
template class HashedIndex<LeanEntry>;

}  // namespace gradsum::ps
