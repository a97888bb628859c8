#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/src/numbering.h"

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
  static constexpr std::size_t ids_max = Numbering::ids_max;

  /// Throws Error past `ids_max`.
  static void require_count(std::size_t ids);

  /// Numbers the distinct ids in order of first appearance. Throws Error past `ids_max`.
  void build(std::span<const std::int64_t> ids) { build(ids, numbering_, {}); }
  /// Gets all the distinct ids so far, which hold until it returns.
  using Progress = std::function<void(std::span<const std::int64_t>)>;
  /// The same with the caller's scratch. Every few thousand ids it calls `progress`, if there is
  /// one.
  void build(std::span<const std::int64_t> ids, Numbering& scratch, const Progress& progress);
  /// As build and then sort. Ids that are a few ascending runs, as deduplicated batches put end to
  /// end are, are merged and not hashed.
  void build_sorted(std::span<const std::int64_t> ids);
  /// For a batch whose ids are known to be distinct, which are not hashed again.
  void build_distinct(std::span<const std::int64_t> ids);
  /// Moves group g to number `numbers[g]`, which is a permutation.
  void renumber(std::span<const std::uint32_t> numbers);
  /// Renumbers so that the distinct ids ascend.
  void sort();

  std::span<const std::int64_t> distinct() const { return distinct_; }
  /// For each position in the batch, its group.
  std::span<const std::uint32_t> inverse() const { return inverse_; }
  /// Computed on first use after a change.
  Segments segments();

 private:
  /// Fills positions_ by ascending id. Returns false at once if there are too many runs.
  bool merge_runs(std::span<const std::int64_t> ids);
  /// Fills order_ with the groups by ascending id. It overwrites slots_.
  void order_groups();

  std::vector<std::int64_t> distinct_;
  std::vector<std::uint32_t> inverse_;
  std::vector<std::uint32_t> offsets_;
  std::vector<std::uint32_t> positions_;
  bool segments_valid_ = false;

  // Scratch.
  std::vector<std::uint32_t> slots_;
  std::vector<std::uint32_t> order_;
  Numbering numbering_;
  std::vector<std::int64_t> renumbered_;
};

}  // namespace gradsum
