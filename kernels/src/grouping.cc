#include "kernels/src/grouping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "core/src/fail.h"

namespace gradsum {
namespace {

constexpr std::size_t stretch_ids = 8192;
constexpr int digit_bits = 11;
constexpr std::uint64_t digit_mask = (1U << digit_bits) - 1;
/// Below this, clearing the histograms costs more than comparing.
constexpr std::size_t radix_count_min = 256;
/// Each doubling of the runs costs a pass, and more passes than these cost more than hashing.
constexpr std::size_t runs_max = 8;

}  // namespace

void Grouping::require_count(std::size_t ids) {
  if (ids > ids_max) fail("deduplicate: expected at most {} ids in a batch, got {}", ids_max, ids);
}

void Grouping::build(std::span<const std::int64_t> ids, Numbering& scratch,
                     const Progress& progress) {
  require_count(ids.size());
  segments_valid_ = false;
  inverse_.resize(ids.size());
  scratch.clear(ids.size());
  for (std::size_t first = 0; first < ids.size(); first += stretch_ids) {
    if (progress) progress(scratch.ids());
    scratch.add(ids.subspan(first, std::min(stretch_ids, ids.size() - first)),
                inverse_.data() + first);
  }
  // Room for the worst case, so that a batch with more distinct ids allocates nothing.
  distinct_.reserve(ids.size());
  distinct_.assign(scratch.ids().begin(), scratch.ids().end());
}

void Grouping::build_distinct(std::span<const std::int64_t> ids) {
  segments_valid_ = false;
  distinct_.assign(ids.begin(), ids.end());
  inverse_.resize(ids.size());
  std::iota(inverse_.begin(), inverse_.end(), 0U);
}

bool Grouping::merge_runs(std::span<const std::int64_t> ids) {
  std::vector<std::ptrdiff_t> edges = {0};
  while (edges.back() < std::ssize(ids)) {
    if (edges.size() > runs_max) return false;
    edges.push_back(std::is_sorted_until(ids.begin() + edges.back(), ids.end()) - ids.begin());
  }
  const std::size_t runs = edges.size() - 1;
  positions_.resize(ids.size());
  order_.resize(ids.size());
  std::iota(positions_.begin(), positions_.end(), 0U);
  for (std::size_t step = 1; step < runs; step *= 2) {
    const auto edge = [&](std::size_t run) {
      return positions_.begin() + edges[std::min(run, runs)];
    };
    for (std::size_t run = 0; run < runs; run += 2 * step) {
      std::merge(edge(run), edge(run + step), edge(run + step), edge(run + 2 * step),
                 order_.begin() + edges[run],
                 [ids](std::uint32_t a, std::uint32_t b) { return ids[a] < ids[b]; });
    }
    positions_.swap(order_);
  }
  return true;
}

void Grouping::build_sorted(std::span<const std::int64_t> ids) {
  require_count(ids.size());
  if (!merge_runs(ids)) {
    build(ids);
    sort();
    return;
  }
  inverse_.resize(ids.size());
  distinct_.resize(ids.size());
  offsets_.assign(ids.size() + 1, 0);
  std::uint32_t groups = 0;
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    const std::int64_t id = ids[positions_[i]];
    groups += static_cast<std::uint32_t>(i == 0 || id != ids[positions_[i - 1]]);
    inverse_[positions_[i]] = groups - 1;
    distinct_[groups - 1] = id;
    offsets_[groups] = i + 1;
  }
  distinct_.resize(groups);
  offsets_.resize(groups + 1);
  segments_valid_ = true;
}

void Grouping::renumber(std::span<const std::uint32_t> numbers) {
  segments_valid_ = false;
  renumbered_.reserve(distinct_.capacity());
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
