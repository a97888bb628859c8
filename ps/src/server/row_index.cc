#include "ps/src/server/row_index.h"

#include <algorithm>
#include <utility>

#include "core/src/memory.h"
#include "ps/src/server/row_store.h"

namespace gradsum::ps {
namespace {

constexpr std::size_t prefetch_distance = 24;

/// Past this, a few scattered ids would fault in too much through huge pages.
constexpr std::size_t huge_index_bytes_max = std::size_t{32} << 20;

/// Different first sizes keep the segments from all growing in the same step.
void start(auto& segments) {
  for (std::size_t i = 0; i < segments.size(); ++i) segments[i].entries.resize(16 + i / 8);
}

void prefetch_home(const auto& segments, std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  const auto& segment = segments[hash % segments.size()];
  __builtin_prefetch(&segment.entries[segment.home(hash)]);
}

/// The low 6 bits choose the segment, and the high ones the home.
std::uint8_t tag_of(std::uint64_t hash) { return static_cast<std::uint8_t>(hash >> 6); }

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

std::uint32_t ArrayIndex::erase(std::int64_t id) { return std::exchange(*entry(id), 0); }

void ArrayIndex::prefetch(std::int64_t id) const { __builtin_prefetch(entry(id)); }

HashIndex::HashIndex() { start(segments_); }

std::size_t HashIndex::bytes_for(std::size_t ids) const { return Segment::bytes_for(ids); }

std::size_t HashIndex::probe(const Segment& segment, std::int64_t id, std::uint64_t hash) {
  return segment.probe(hash, [id](const Entry& entry) { return entry.id == id; });
}

void HashIndex::prefetch(std::int64_t id) const { prefetch_home(segments_, id); }

// A block's entries are all asked for before the first is read, so that their misses overlap.
void HashIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  constexpr std::size_t block = 128;
  std::array<const Entry*, block> homes{};
  for (std::size_t first = 0; first < ids.size(); first += block) {
    const std::size_t count = std::min(block, ids.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = index_hash(ids[first + i]);
      const Segment& segment = segments_[hash % segments_.size()];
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
        const Segment& segment = segments_[hash % segments_.size()];
        slot = segment.entries[probe(segment, id, hash)].slot;
      }
      slots[first + i] = slot;
    }
  }
}

std::uint32_t HashIndex::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_[hash % segments_.size()];
  segment.make_room([](const Entry& entry) { return index_hash(entry.id); });
  return segment.fill(probe(segment, id, hash), {id, slot});
}

std::uint32_t HashIndex::erase(std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_[hash % segments_.size()];
  return segment.erase(probe(segment, id, hash),
                       [](const Entry& entry) { return index_hash(entry.id); });
}

LeanIndex::LeanIndex(const RowStore& store) : store_(store) { start(segments_); }

std::size_t LeanIndex::bytes_for(std::size_t ids) const { return Segment::bytes_for(ids); }

std::size_t LeanIndex::probe(const Segment& segment, std::int64_t id, std::uint64_t hash) const {
  return segment.probe(hash, [&](const Entry& entry) {
    return entry.tag == tag_of(hash) && store_.id(entry.slot) == id;
  });
}

void LeanIndex::prefetch(std::int64_t id) const { prefetch_home(segments_, id); }

void LeanIndex::find(std::span<const std::int64_t> ids, std::uint32_t* slots) const {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + prefetch_distance < ids.size()) prefetch(ids[i + prefetch_distance]);
    const std::uint64_t hash = index_hash(ids[i]);
    const Segment& segment = segments_[hash % segments_.size()];
    slots[i] = segment.entries[probe(segment, ids[i], hash)].slot;
  }
}

std::uint32_t LeanIndex::insert(std::int64_t id, std::uint32_t slot) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_[hash % segments_.size()];
  segment.make_room([&](const Entry& entry) { return index_hash(store_.id(entry.slot)); });
  return segment.fill(probe(segment, id, hash), {slot, tag_of(hash)});
}

std::uint32_t LeanIndex::erase(std::int64_t id) {
  const std::uint64_t hash = index_hash(id);
  Segment& segment = segments_[hash % segments_.size()];
  return segment.erase(probe(segment, id, hash),
                       [&](const Entry& entry) { return index_hash(store_.id(entry.slot)); });
}

}  // namespace gradsum::ps
