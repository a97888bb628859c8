#include "ps/src/storage/row_index.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ps/src/storage/arena.h"
#include "ps/src/storage/row_store.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t prefetch_distance = 24;

/// The low 6 bits choose the segment, and the high ones the home.
std::uint8_t tag_of(std::uint64_t hash) { return static_cast<std::uint8_t>(hash >> 6); }

}  // namespace

ArrayIndex::ArrayIndex(std::size_t entries, int shards)
    : shards_(static_cast<std::uint64_t>(shards)), memory_(arena::allocate(bytes_for(entries))) {
  std::fill_n(memory_.get(), bytes_for(entries), std::byte{});
}

std::uint32_t* ArrayIndex::entry(std::int64_t id) const {
  const auto bits = static_cast<std::uint64_t>(id);
  return reinterpret_cast<std::uint32_t*>(memory_.get()) + (shards_ > 1 ? bits / shards_ : bits);
}

void ArrayIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + 2 * prefetch_distance < ids.size())
      __builtin_prefetch(entry(ids[i + 2 * prefetch_distance]));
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

std::size_t HashIndex::probe(const Segment& segment, std::int64_t id, std::uint64_t hash) {
  return segment.probe(hash, [id](const Entry& entry) { return entry.id == id; });
}

void HashIndex::prefetch(std::int64_t id) const { segments_.prefetch(index_hash(id)); }

// A block's entries are all asked for before the first is read, so that their misses overlap.
void HashIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  constexpr std::size_t block = 128;
  std::array<const Entry*, block> homes{};
  for (std::size_t first = 0; first < ids.size(); first += block) {
    const std::size_t count = std::min(block, ids.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = index_hash(ids[first + i]);
      const Segment& segment = segments_.of(hash);
      homes[i] = &segment.entries[segment.home(hash)];
      __builtin_prefetch(homes[i]);
      __builtin_prefetch(&homes[i][Segment::spare_entries].slot);
    }
    for (std::size_t i = 0; i < count; ++i) {
      // Most ids are at home or just after it, and which it is cannot be predicted. A free entry
      // has slot 0, so it adds nothing even if its id matches.
      const std::int64_t id = ids[first + i];
      std::uint32_t slot = 0;
      std::uint32_t least = UINT32_MAX;
      for (const Entry& entry : std::span(homes[i], Segment::spare_entries + 1)) {
        slot |= entry.slot & (0U - static_cast<std::uint32_t>(entry.id == id));
        least = std::min(least, std::uint32_t{entry.slot});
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

std::uint32_t HashIndex::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment =
      segments_.with_room(hash, [](const Entry& entry) { return index_hash(entry.id); });
  return segment.fill(probe(segment, id, hash), {id, slot});
}

std::uint32_t HashIndex::erase(std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_.of(hash);
  return segment.erase(probe(segment, id, hash),
                       [](const Entry& entry) { return index_hash(entry.id); });
}

std::size_t LeanIndex::probe(const Segment& segment, std::int64_t id, std::uint64_t hash) const {
  return segment.probe(hash, [&](const Entry& entry) {
    return entry.tag == tag_of(hash) && store_.id(entry.slot) == id;
  });
}

void LeanIndex::prefetch(std::int64_t id) const { segments_.prefetch(index_hash(id)); }

void LeanIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + prefetch_distance < ids.size()) prefetch(ids[i + prefetch_distance]);
    const std::uint64_t hash = index_hash(ids[i]);
    const Segment& segment = segments_.of(hash);
    slots[i] = segment.entries[probe(segment, ids[i], hash)].slot;
  }
}

std::uint32_t LeanIndex::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_.with_room(
      hash, [&](const Entry& entry) { return index_hash(store_.id(entry.slot)); });
  return segment.fill(probe(segment, id, hash), {slot, tag_of(hash)});
}

std::uint32_t LeanIndex::erase(std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_.of(hash);
  return segment.erase(probe(segment, id, hash),
                       [&](const Entry& entry) { return index_hash(store_.id(entry.slot)); });
}

}  // namespace gradsum::ps
