#pragma once

#include <cstdint>

namespace gradsum {

/// A bijection in which every input bit affects every output bit (the SplitMix64 finaliser).
/// Placement and first row values are defined through it, so it can never change.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// Maps a hash to [0, count) by its high bits, without a division.
constexpr std::uint64_t scale_hash(std::uint64_t hash, std::uint64_t count) {
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(hash) * count) >> 64);
}

/// Ids are cut into runs of `shards`, and each run is dealt out starting at a hashed shard. So
/// patterned ids spread evenly, and yet id / shards numbers a shard's rows of an array table
/// without gaps.
constexpr int shard_of(std::int64_t id, int shards) {
  const auto count = static_cast<std::uint64_t>(shards);
  const auto bits = static_cast<std::uint64_t>(id);
  const std::uint64_t shard = bits % count + scale_hash(mix(bits / count), count);
  return static_cast<int>(shard < count ? shard : shard - count);
}

}  // namespace gradsum
