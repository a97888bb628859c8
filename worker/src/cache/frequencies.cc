#include "worker/src/cache/frequencies.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/src/hash.h"

namespace gradsum::detail {
namespace {

constexpr std::size_t counters_per_id = 32;
constexpr std::size_t block = 64;

/// An id's counters: one in each quarter of a block, so that they cost one miss to memory.
std::array<std::size_t, 4> places_of(std::int64_t id, std::size_t counters) {
  const std::uint64_t hash = mix(static_cast<std::uint64_t>(id) + 0x9e3779b97f4a7c15ULL);
  const std::size_t first = scale_hash(hash, counters / block) * block;
  return {first + hash % 16, first + 16 + hash / 16 % 16, first + 32 + hash / 256 % 16,
          first + 48 + hash / 4096 % 16};
}

}  // namespace

bool Frequencies::reserve(std::size_t ids) {
  const std::size_t size = std::bit_ceil(std::max(ids * counters_per_id, 16 * block));
  if (size <= counters_.size()) return false;
  counters_.assign(size, 0);
  counted_ = 0;
  return true;
}

bool Frequencies::count(std::span<const std::int64_t> ids) {
  const bool halve = counted_ >= counters_.size() / 2;
  if (halve) {
    for (std::uint8_t& counter : counters_) counter /= 2;
    counted_ = 0;
  }
  counted_ += ids.size();
  for (const std::int64_t id : ids) {
    // Only the least counters grow, so that rare ids add little to each other's estimates.
    const auto raised = static_cast<std::uint8_t>(std::min(of(id) + 1, UINT8_MAX));
    for (const std::size_t place : places_of(id, counters_.size())) {
      counters_[place] = std::max(counters_[place], raised);
    }
  }
  return halve;
}

std::uint8_t Frequencies::of(std::int64_t id) const {
  std::uint8_t least = UINT8_MAX;
  for (const std::size_t place : places_of(id, counters_.size())) {
    least = std::min(least, counters_[place]);
  }
  return least;
}

}  // namespace gradsum::detail
