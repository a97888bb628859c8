#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "ps/src/server/index_segment.h"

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
  /// The most memory that it takes for so many ids.
  virtual std::size_t bytes_for(std::size_t ids) const = 0;
};

/// For one shard's share of the ids from 0 to rows - 1: four bytes for each, in pages that exist
/// only once they are written.
class ArrayIndex final : public RowIndex {
 public:
  ArrayIndex(std::int64_t rows, int shards);

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  std::size_t bytes_for(std::size_t ids) const override;

 private:
  std::uint32_t* entry(std::int64_t id) const;

  std::uint64_t shards_;
  std::size_t bytes_;
  std::shared_ptr<std::byte> memory_;
};

/// For any ids: linear probing in 64 segments that grow one at a time, so that growth never stalls
/// a step for long or needs much memory twice.
class HashIndex final : public RowIndex {
 public:
  HashIndex();

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  std::size_t bytes_for(std::size_t ids) const override;

 private:
  struct __attribute__((packed, aligned(4))) Entry {
    std::int64_t id;
    std::uint32_t slot;
  };
  using Segment = IndexSegment<Entry>;

  static std::size_t probe(const Segment& segment, std::int64_t id, std::uint64_t hash);

  std::array<Segment, 64> segments_;
};

/// The same in 5 bytes an entry and not 12, for one more cache miss: it keeps a byte of each id's
/// hash, and looks the id up in `store`, which must hold it by the next call.
class LeanIndex final : public RowIndex {
 public:
  explicit LeanIndex(const RowStore& store);

  void find(std::span<const std::int64_t> ids, std::uint32_t* slots) const override;
  std::uint32_t insert(std::int64_t id, std::uint32_t slot) override;
  std::uint32_t erase(std::int64_t id) override;
  void prefetch(std::int64_t id) const override;
  std::size_t bytes_for(std::size_t ids) const override;

 private:
  struct __attribute__((packed)) Entry {
    std::uint32_t slot;
    std::uint8_t tag;
  };
  using Segment = IndexSegment<Entry>;

  std::size_t probe(const Segment& segment, std::int64_t id, std::uint64_t hash) const;

  const RowStore& store_;
  std::array<Segment, 64> segments_;
};

}  // namespace gradsum::ps
