#pragma once

#include <gradsum/core/dtype.h>

#include <cstddef>
#include <span>

#include "kernels/src/cpu/segment_sum.h"

namespace gradsum::cpu {

/// Rows that are added from first to last before pairwise addition takes over.
constexpr std::size_t block_rows = 32;
constexpr std::size_t pairwise_levels = 8;
/// A larger group is "hot": it is cut into pieces of this size, which threads can share.
constexpr std::size_t piece_rows = block_rows << pairwise_levels;
constexpr std::size_t scratch_rows = pairwise_levels + 1;

/// The single-threaded loops of one real dtype. "Sums" are elements of its sum_dtype, and a length
/// counts elements and is at least 1.
struct SumLoops {
  /// Does groups [begin, end), except the hot ones. `scratch` has room for `scratch_rows` of sums.
  void (*sum_groups)(const SegmentSum& sum, std::size_t begin, std::size_t end, void* scratch);
  /// sums = the runs from element `offset` on, added from first to last. It may be one of them.
  void (*sum_runs)(std::span<const std::byte* const> runs, std::size_t offset, std::size_t length,
                   void* sums);
  /// The same, but the sums go to memory past the cache, and overlap no run.
  void (*stream_runs)(std::span<const std::byte* const> runs, std::size_t offset,
                      std::size_t length, void* sums);
  /// sums += run.
  void (*add_run)(const void* run, std::size_t length, void* sums);
  /// out = sums, or out += sums, rounded once.
  void (*round_run)(const void* sums, std::size_t length, bool accumulate, void* out);
};

/// For the best instruction set that the processor has.
SumLoops sum_loops(DType dtype);

}  // namespace gradsum::cpu
