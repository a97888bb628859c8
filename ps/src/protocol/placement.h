#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/src/hash.h"

namespace gradsum::ps {

/// Ids are cut into runs of `shards`, and each run is dealt out starting at a hashed shard. So
/// patterned ids spread evenly, and yet id / shards numbers a shard's rows of an array table
/// without gaps.
inline int shard_of(std::int64_t id, int shards) {
  const auto count = static_cast<std::uint64_t>(shards);
  const auto bits = static_cast<std::uint64_t>(id);
  const std::uint64_t shard = bits % count + scale_hash(mix(bits / count), count);
  return static_cast<int>(shard < count ? shard : shard - count);
}

/// A stable order of ids by shard.
struct Partition {
  void build(std::span<const std::int64_t> ids, int shards);

  /// Where each id goes. Empty for one shard, where none moves.
  std::vector<std::uint32_t> places;
  /// Shard s has the places from offsets[s] up to offsets[s + 1].
  std::vector<std::size_t> offsets;
};

struct Range {
  std::size_t size() const { return end - begin; }

  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The elements of a parameter that `shard` holds. Small parameters stay whole, and take turns by
/// their `table` number.
Range part_of(std::size_t elements, std::uint32_t table, int shard, int shards);

}  // namespace gradsum::ps
