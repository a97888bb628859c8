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

}  // namespace gradsum
