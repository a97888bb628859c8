#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gradsum {

/// Positions in a batch, grouped: group g holds positions[offsets[g]] up to but not including
/// positions[offsets[g + 1]], in ascending order.
struct Segments {
  std::span<const std::uint32_t> offsets;
  std::span<const std::uint32_t> positions;
};

/// Groups equal ids. An object keeps its memory, so one that is reused allocates nothing.
class Grouping {
 public:
  static constexpr std::size_t ids_max = (std::size_t{1} << 31) - 1;

  /// Numbers the distinct ids in order of first appearance. Throws Error past `ids_max`.
  void build(std::span<const std::int64_t> ids);
  /// Moves group g to number `numbers[g]`, which is a permutation.
  void renumber(std::span<const std::uint32_t> numbers);
  /// Renumbers so that the distinct ids ascend.
  void sort();

  std::span<const std::int64_t> distinct() const;
  /// For each position in the batch, its group.
  std::span<const std::uint32_t> inverse() const;
  /// Computed on first use after a change.
  Segments segments();
};

}  // namespace gradsum
