#pragma once

#include <gradsum/core/thread_pool.h>

#include <cstddef>

#include "kernels/src/grouping.h"

namespace gradsum::cpu {

/// The scratch of scatter_sum: the blocks that it has set aside.
struct FullBlocks {
  float* rows = nullptr;
  /// For each, its group in the high half and its number in the low.
  std::uint64_t* keys = nullptr;
  std::size_t count = 0;
  /// For each group, how many rows its open block has.
  std::uint8_t* terms = nullptr;
};

/// Row g of `out` = the sum of group g's rows of `values`, with the bits of sum_segments. It reads
/// `values` from first to last and needs no segments, so it is twice as fast, but only one thread
/// can do it.
/// Its result is that of sum_groups.
bool scatter_sum(const float* values, const Grouping& grouping, std::size_t width, float* out);

/// Whether that beats sum_segments with this pool, which may be null.
bool scatter_pays(const Grouping& grouping, std::size_t width, const ThreadPool* pool);

}  // namespace gradsum::cpu
