#include "kernels/src/grouping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "core/src/fail.h"
#include "core/src/hash.h"

namespace gradsum {
namespace {

constexpr std::uint32_t vacant = std::numeric_limits<std::uint32_t>::max();
constexpr std::size_t probes_ahead = 16;

constexpr int digit_bits = 11;
constexpr std::uint64_t digit_mask = (1U << digit_bits) - 1;
/// Below this, clearing the histograms costs more than comparing.
constexpr std::size_t radix_count_min = 256;

}  // namespace

// A slot holds the position at which its id first appeared, and `vacant` is above all positions.
// So min(slot, position) serves a new id and a repeat alike, and only a collision takes a branch.
void Grouping::find_first_positions(std::span<const std::int64_t> ids) {
  const std::size_t count = ids.size();
  slots_.assign(std::bit_ceil(2 * count), vacant);
  inverse_.resize(count);
  std::uint32_t* slots = slots_.data();
  std::uint32_t* first = inverse_.data();
  // The low bits, because the ids that reach one shard may share the high ones.
  const auto mask = static_cast<std::uint32_t>(slots_.size() - 1);
  for (std::size_t i = 0; i < count; ++i) {
    first[i] = static_cast<std::uint32_t>(mix(static_cast<std::uint64_t>(ids[i]))) & mask;
  }
  for (std::size_t i = 0; i < count; ++i) {
    __builtin_prefetch(slots + first[std::min(i + probes_ahead, count - 1)]);
    const auto position = static_cast<std::uint32_t>(i);
    std::uint32_t slot = first[i];
    std::uint32_t found = std::min(slots[slot], position);
    while (ids[found] != ids[i]) [[unlikely]] {
        slot = (slot + 1) & mask;
        found = std::min(slots[slot], position);
      }
    slots[slot] = found;
    first[i] = found;
  }
}

void Grouping::require_count(std::size_t ids) {
  if (ids > ids_max) fail("deduplicate: expected at most {} ids in a batch, got {}", ids_max, ids);
}

void Grouping::build(std::span<const std::int64_t> ids) {
  require_count(ids.size());
  segments_valid_ = false;
  find_first_positions(ids);

  // Again without a branch: each position is written down as if it began a group.
  order_.resize(ids.size());
  std::uint32_t* inverse = inverse_.data();
  std::uint32_t* starts = order_.data();
  std::uint32_t groups = 0;
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    const std::uint32_t first = inverse[i];
    const auto is_new = static_cast<std::uint32_t>(first == i);
    const std::uint32_t earlier = inverse[first];
    inverse[i] = earlier ^ ((earlier ^ groups) & (0U - is_new));
    starts[groups] = i;
    groups += is_new;
  }
  distinct_.resize(groups);
  for (std::size_t group = 0; group < groups; ++group) distinct_[group] = ids[starts[group]];
}

void Grouping::renumber(std::span<const std::uint32_t> numbers) {
  segments_valid_ = false;
  renumbered_.resize(distinct_.size());
  for (std::size_t group = 0; group < distinct_.size(); ++group) {
    renumbered_[numbers[group]] = distinct_[group];
  }
  distinct_.swap(renumbered_);
  for (std::uint32_t& group : inverse_) group = numbers[group];
}

// A radix sort of id - lowest id, from the low end. Each digit starts at the next bit that varies.
void Grouping::order_groups() {
  order_.resize(distinct_.size());
  slots_.resize(distinct_.size());
  std::iota(order_.begin(), order_.end(), 0U);
  if (order_.size() < radix_count_min) {
    std::ranges::sort(order_, {}, [&](std::uint32_t group) { return distinct_[group]; });
    return;
  }
  const auto lowest = static_cast<std::uint64_t>(std::ranges::min(distinct_));
  const auto key = [lowest](std::int64_t id) { return static_cast<std::uint64_t>(id) - lowest; };
  std::uint64_t varying = 0;
  for (const std::int64_t id : distinct_) varying |= key(id);

  for (bool in_slots = false; varying != 0 || in_slots; in_slots = !in_slots) {
    const std::vector<std::uint32_t>& from = in_slots ? slots_ : order_;
    std::uint32_t* to = (in_slots ? order_ : slots_).data();
    if (varying == 0) {
      std::ranges::copy(from, to);
      continue;
    }
    const int shift = std::countr_zero(varying);
    varying &= ~(digit_mask << shift);
    std::array<std::uint32_t, digit_mask + 1> histogram{};
    std::uint32_t* next = histogram.data();
    for (const std::int64_t id : distinct_) ++next[(key(id) >> shift) & digit_mask];
    std::exclusive_scan(histogram.begin(), histogram.end(), next, 0U);
    for (const std::uint32_t group : from) {
      to[next[(key(distinct_[group]) >> shift) & digit_mask]++] = group;
    }
  }
}

void Grouping::sort() {
  order_groups();
  for (std::uint32_t rank = 0; rank < order_.size(); ++rank) slots_[order_[rank]] = rank;
  renumber(slots_);
}

Segments Grouping::segments() {
  if (!segments_valid_) {
    offsets_.assign(distinct_.size() + 1, 0);
    positions_.resize(inverse_.size());
    // Counting also gives each position its place in its group, so that the second loop, unlike
    // the first, never waits for its own stores to a hot id's entry.
    order_.resize(inverse_.size());
    std::uint32_t* offsets = offsets_.data();
    for (std::size_t i = 0; i < inverse_.size(); ++i) order_[i] = offsets[inverse_[i]]++;
    std::exclusive_scan(offsets_.begin(), offsets_.end(), offsets, 0U);
    for (std::size_t i = 0; i < inverse_.size(); ++i) {
      positions_[offsets[inverse_[i]] + order_[i]] = static_cast<std::uint32_t>(i);
    }
    segments_valid_ = true;
  }
  return {offsets_, positions_};
}

}  // namespace gradsum
