#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "ps/src/storage/index_segment.h"

namespace gradsum::ps {

class RowStore;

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

/// For any ids: a hash table with linear probing.
class HashIndex final : public RowIndex {
 public:
  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  static std::size_t bytes_for(std::size_t ids) { return Segment::bytes_for(ids); }

 private:
  struct __attribute__((packed, aligned(4))) Entry {
    std::int64_t id;
    std::uint32_t slot;
  };
  using Segment = IndexSegment<Entry>;

  static std::size_t probe(const Segment& segment, std::int64_t id, std::uint64_t hash);

  SegmentedTable<Entry> segments_;
};

/// The same in 5 bytes an entry and not 12, for one more cache miss: it keeps a byte of each id's
/// hash, and looks the id up in `store`, which must hold it by the next call.
class LeanIndex final : public RowIndex {
 public:
  explicit LeanIndex(const RowStore& store) : store_(store) {}

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  static std::size_t bytes_for(std::size_t ids) { return Segment::bytes_for(ids); }

 private:
  struct __attribute__((packed)) Entry {
    std::uint32_t slot;
    std::uint8_t tag;
  };
  using Segment = IndexSegment<Entry>;

  std::size_t probe(const Segment& segment, std::int64_t id, std::uint64_t hash) const;

  const RowStore& store_;
  SegmentedTable<Entry> segments_;
};

}  // namespace gradsum::ps
