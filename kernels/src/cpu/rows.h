#pragma once

#include <gradsum/core/thread_pool.h>
#include <gradsum/kernels/optimizer.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/src/grouping.h"

// The float32 loops of a training step, on raw memory and with no checks. A row's result never
// depends on its place in the call, on the other rows or on `pool`, which may be null.

namespace gradsum::cpu {

/// Row i of `out` = the `width` floats at rows[i], which are usually not in the cache.
void gather_rows(std::span<const float* const> rows, std::size_t width, float* out,
                 ThreadPool* pool);

/// Row i of `out` = the `width` floats at rows[inverse[i]], for i from `begin` up to `end`.
void expand_rows(std::span<const float* const> rows, std::span<const std::uint32_t> inverse,
                 std::size_t begin, std::size_t end, std::size_t width, float* out,
                 ThreadPool* pool);

/// The loop of deduplicate: row g of `out` = the sum of group g's rows of `values`. Returns whether
/// all of `out` is finite.
bool sum_groups(const float* values, Grouping& grouping, std::size_t width, float* out,
                ThreadPool* pool);

/// The loop of oneside_add for distinct ids: row targets[i] of `out` += row i of `values`.
void add_rows(const float* values, std::span<const std::uint32_t> targets, std::size_t width,
              float* out, ThreadPool* pool);

bool all_finite(std::span<const float> values);
/// The same, copying them in that pass to `out`, which starts on a cache line.
bool copy_finite(std::span<const float> values, float* out, ThreadPool* pool);

/// Applies row i of `gradients` to rows[i], which holds `width` values followed by their state.
/// `step` is the t of the rule, from 1.
void update_rows(const Optimizer& optimizer, std::int64_t step, std::span<float* const> rows,
                 const float* gradients, std::size_t width, ThreadPool* pool);

/// The same for one long run of values, with state_width(optimizer, values.size()) floats of state.
/// Not for RowwiseAdagrad.
void update_dense(const Optimizer& optimizer, std::int64_t step, std::span<float> values,
                  float* state, const float* gradients, ThreadPool* pool);

}  // namespace gradsum::cpu
