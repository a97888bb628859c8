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

/// The least float32 whose square is infinite.
constexpr float squarable_max = 0x1p64F;

/// Row i of `out` = the `width` floats at rows[i], which are usually not in the cache.
void gather_rows(std::span<const float* const> rows, std::size_t width, float* out,
                 ThreadPool* pool);

/// Row i of `out` = the `width` floats at rows[inverse[i]], for i from `begin` up to `end`.
void expand_rows(std::span<const float* const> rows, std::span<const std::uint32_t> inverse,
                 std::size_t begin, std::size_t end, std::size_t width, float* out,
                 ThreadPool* pool);

/// The loop of deduplicate: row g of `out` = the sum of group g's rows of `values`. Returns true
/// only if all of `out` is below squarable_max in magnitude, as nearly every gradient is.
bool sum_groups(const float* values, Grouping& grouping, std::size_t width, float* out,
                ThreadPool* pool);

/// The loop of oneside_add for distinct ids: row targets[i] of `out` += row i of `values`.
void add_rows(const float* values, std::span<const std::uint32_t> targets, std::size_t width,
              float* out, ThreadPool* pool);

/// out = first + second, for rows of some width. `out` may be `first`.
struct RowAddition {
  const float* first;
  const float* second;
  float* out;
};

/// No two have the same `out`. Returns false if some sum is not finite.
bool add_pairs(std::span<const RowAddition> additions, std::size_t width, ThreadPool* pool);

/// Row targets[i] of `totals` += row i of `values`. Targets are distinct, and those from `fresh` on
/// are overwritten and not added to.
void add_to_totals(const float* values, std::span<const std::uint32_t> targets, std::size_t fresh,
                   std::size_t width, double* totals, ThreadPool* pool);

/// Row places[i] of `out` = row i of `totals`, rounded. Without places each row keeps its own.
void round_totals(std::span<const double> totals, std::span<const std::uint32_t> places,
                  std::size_t width, float* out, ThreadPool* pool);

/// It is a NaN if there is one.
float largest_magnitude(std::span<const float> values);

bool all_finite(std::span<const float> values);
/// Whether all magnitudes are below `limit`, which may be infinite. That pass copies the values to
/// `out`, which starts on a cache line.
bool copy_below(std::span<const float> values, float limit, float* out, ThreadPool* pool);

/// Where the gradient of each row is.
struct GradientRows {
  const float* row(std::size_t i, std::size_t width) const {
    return addresses != nullptr ? addresses[i] : packed + i * width;
  }
  /// Those from row `first` on.
  GradientRows from(std::size_t first, std::size_t width) const {
    return addresses != nullptr ? GradientRows{nullptr, addresses + first, divisor}
                                : GradientRows{packed + first * width, nullptr, divisor};
  }

  /// One row after another, unless there are `addresses`.
  const float* packed = nullptr;
  const float* const* addresses = nullptr;
  /// Every value is divided by it first.
  float divisor = 1;
};

/// Applies row i of `gradients` to rows[i], which holds `width` values followed by their state.
/// `step` is the t of the rule, from 1. A value keeps its old self and state where the new ones
/// would not be finite, and then the result is false.
bool update_rows(const Optimizer& optimizer, std::int64_t step, std::span<float* const> rows,
                 GradientRows gradients, std::size_t width, ThreadPool* pool);

/// The same for one long run of values, with state_width(optimizer, values.size()) floats of state.
/// Not for RowwiseAdagrad.
bool update_dense(const Optimizer& optimizer, std::int64_t step, std::span<float> values,
                  float* state, const float* gradients, ThreadPool* pool);

}  // namespace gradsum::cpu
