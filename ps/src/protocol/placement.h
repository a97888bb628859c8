#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/src/hash.h"

namespace gradsum::ps {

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
