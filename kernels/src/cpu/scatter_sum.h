#pragma once

#include <gradsum/core/thread_pool.h>

#include <cstddef>

#include "kernels/src/grouping.h"

namespace gradsum::cpu {

/// Row g of `out` = the sum of group g's rows of `values`, with the bits of sum_segments. It reads
/// `values` from first to last and needs no segments, so it is twice as fast, but only one thread
/// can do it.
/// Returns whether all of `out` is finite.
bool scatter_sum(const float* values, const Grouping& grouping, std::size_t width, float* out);

/// Whether that beats sum_segments with this pool, which may be null.
bool scatter_pays(const Grouping& grouping, std::size_t width, const ThreadPool* pool);

}  // namespace gradsum::cpu
