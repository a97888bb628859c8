#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <vector>
#include "ps/src/storage/arena.h"
#include "ps/src/storage/index_segment.h"
#include "ps/src/storage/row_store.h"

namespace gradsum::ps {

/// Maps ids to slots. Slots count from 1, and 0 means that the id has none.
class RowIndex {
 public:
  virtual ~RowIndex() = default;

  /// Threads may call it together.
  virtual void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const = 0;
  /// Gives `id` this slot unless it has one, and returns the one it has now.
  virtual std::uint32_t insert(std::int64_t id, std::uint32_t slot) = 0;
  /// Returns the slot that `id` had.
  virtual std::uint32_t erase(std::int64_t id) = 0;
  virtual void prefetch(std::int64_t id) const = 0;
};

/// For one shard's share of the ids from 0 to rows - 1: four bytes for each.
class ArrayIndex final : public RowIndex {
 public:
  ArrayIndex(std::size_t entries, int shards);

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  static std::size_t bytes_for(std::size_t entries) { return entries * sizeof(std::uint32_t); }

 private:
  std::uint32_t* entry(std::int64_t id) const;

  std::uint64_t shards_;
  std::shared_ptr<std::byte> memory_;
};

/// For any ids: a hash table with linear probing. An Entry has a `slot`, says whether it `is` an
/// id's, and gives its `key`.
template <class Entry>
class HashedIndex final : public RowIndex {
 public:
  /// Only a LeanEntry needs the `store`, which must hold each id by the next call.
  explicit HashedIndex(const RowStore* store = nullptr) : store_(store) {}

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override { segments_.prefetch(index_hash(id)); }
  /// Empties it, and keeps its memory.
  void clear() { segments_.clear(); }
  static std::size_t bytes_for(std::size_t ids) { return Segment::bytes_for(ids); }

 private:
  using Segment = IndexSegment<Entry>;

  std::size_t probe(const Segment& segment, std::int64_t id, std::uint64_t hash) const;
  auto hash_of() const {
    return [this](const Entry& entry) { return index_hash(entry.key(store_)); };
  }

  const RowStore* store_;
  SegmentedTable<Entry> segments_;
};

struct __attribute__((packed, aligned(4))) FullEntry {
  using Vector = std::vector<FullEntry>;

  static FullEntry of(std::int64_t id, std::uint64_t /*hash*/, std::uint32_t slot) {
    return {id, slot};
  }
  bool is(std::int64_t other, std::uint64_t /*hash*/, const RowStore* /*store*/) const {
    return id == other;
  }
  std::int64_t key(const RowStore* /*store*/) const { return id; }

  std::int64_t id;
  std::uint32_t slot;
};

/// 5 bytes and not 12, for one more cache miss: it keeps a byte of the hash, and the store the id.
struct __attribute__((packed)) LeanEntry {
  using Vector = std::vector<LeanEntry, Allocator<LeanEntry, arena::Blocks>>;

  static LeanEntry of(std::int64_t /*id*/, std::uint64_t hash, std::uint32_t slot) {
    return {slot, static_cast<std::uint8_t>(hash >> 6)};
  }
  bool is(std::int64_t other, std::uint64_t hash, const RowStore* store) const {
    return tag == of(other, hash, slot).tag && key(store) == other;
  }
  std::int64_t key(const RowStore* store) const { return store->id(slot); }

  std::uint32_t slot;
  std::uint8_t tag;
};

using HashIndex = HashedIndex<FullEntry>;
using LeanIndex = HashedIndex<LeanEntry>;

}  // namespace gradsum::ps
