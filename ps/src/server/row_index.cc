#include "ps/src/server/row_index.h"

#include <algorithm>

#include "core/src/hash.h"
#include "core/src/memory.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t prefetch_distance = 24;

/// No id's home is in the last entries of a segment, so find() can read that far past any home.
constexpr std::size_t spare_entries = 3;

/// Past this, a few scattered ids would fault in too much through huge pages.
constexpr std::size_t huge_index_bytes_max = std::size_t{32} << 20;

/// Unrelated to the hash that chose the shard.
std::uint64_t hash_of(std::int64_t id) {
  return mix(static_cast<std::uint64_t>(id) + 0x2545f4914f6cdd1dULL);
}

}  // namespace

ArrayIndex::ArrayIndex(std::int64_t rows, int shards)
    : shards_(static_cast<std::uint64_t>(shards)),
      bytes_((static_cast<std::size_t>(rows) / shards_ + 1) * sizeof(std::uint32_t)),
      memory_(map_zeros(bytes_, bytes_ <= huge_index_bytes_max ? Pages::huge : Pages::small)) {}

std::size_t ArrayIndex::bytes_for(std::size_t ids) const {
  constexpr std::size_t page_bytes = 4096;
  return bytes_ <= huge_index_bytes_max ? bytes_ : std::min(bytes_, ids * page_bytes);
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

HashIndex::HashIndex() {
  // Different first sizes keep the segments from all growing in the same step.
  for (std::size_t i = 0; i < segments_.size(); ++i) segments_[i].entries.resize(16 + i / 8);
}

std::size_t HashIndex::bytes_for(std::size_t ids) const {
  // Just after it has grown by half, a segment is 7/15 full.
  return ids * sizeof(Entry) * 15 / 7;
}

std::size_t HashIndex::Segment::probe(std::int64_t id, std::uint64_t hash) const {
  std::size_t place = scale_hash(hash, entries.size() - spare_entries);
  while (entries[place].id != id && entries[place].slot != 0) {
    if (++place == entries.size()) place = 0;
  }
  return place;
}

void HashIndex::Segment::grow() {
  Segment larger = {.entries = std::vector<Entry>(entries.size() * 3 / 2), .used = used};
  for (const Entry& entry : entries) {
    if (entry.slot != 0) larger.entries[larger.probe(entry.id, hash_of(entry.id))] = entry;
  }
  *this = std::move(larger);
}

// A block's entries are all asked for before the first is read, so that their misses overlap.
void HashIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  constexpr std::size_t block = 128;
  std::array<const Entry*, block> homes{};
  for (std::size_t first = 0; first < ids.size(); first += block) {
    const std::size_t count = std::min(block, ids.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = hash_of(ids[first + i]);
      const std::vector<Entry>& entries = segments_[hash % segments_.size()].entries;
      homes[i] = &entries[scale_hash(hash, entries.size() - spare_entries)];
      __builtin_prefetch(homes[i]);
      __builtin_prefetch(&homes[i][spare_entries].slot);
    }
    for (std::size_t i = 0; i < count; ++i) {
      // Most ids are at home or just after it, and which it is cannot be predicted. A free entry
      // has slot 0, so it adds nothing even if its id matches.
      const std::int64_t id = ids[first + i];
      std::uint32_t slot = 0;
      std::uint32_t least = UINT32_MAX;
      for (const Entry& entry : std::span(homes[i], spare_entries + 1)) {
        slot |= entry.slot & (0U - static_cast<std::uint32_t>(entry.id == id));
        least = std::min(least, std::uint32_t{entry.slot});
      }
      if ((slot | static_cast<std::uint32_t>(least == 0)) == 0) {
        const std::uint64_t hash = hash_of(id);
        const Segment& segment = segments_[hash % segments_.size()];
        slot = segment.entries[segment.probe(id, hash)].slot;
      }
      slots[first + i] = slot;
    }
  }
}

std::uint32_t HashIndex::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = hash_of(id);
  Segment& segment = segments_[hash % segments_.size()];
  if (segment.used * 10 >= segment.entries.size() * 7) segment.grow();
  Entry& entry = segment.entries[segment.probe(id, hash)];
  if (entry.slot == 0) {
    entry = {id, slot};
    ++segment.used;
  }
  return entry.slot;
}

}  // namespace gradsum::ps
