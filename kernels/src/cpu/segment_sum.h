#pragma once

#include <gradsum/core/dtype.h>
#include <gradsum/core/thread_pool.h>

#include <cstddef>
#include <cstdint>

#include "kernels/src/grouping.h"

namespace gradsum::cpu {

/// A sum of each group's rows. The order of its additions depends only on the group's size: blocks
/// of rows from first to last, and then the blocks pairwise. A group of one row is copied.
struct SegmentSum {
  /// Real: a complex row is a real one of twice the width.
  DType dtype = DType::float32;
  std::size_t width = 0;
  /// No group is empty.
  Segments segments{};
  /// The row at position p is row p of `values`, or, if there are `rows`, the one at rows[p].
  const std::byte* values = nullptr;
  const std::byte* const* rows = nullptr;
  /// If there are any, the row at position p is first multiplied by element p, of the sum_dtype.
  const std::byte* weights = nullptr;

  /// Group g goes to row g of `out`, or, if there are `targets`, which are distinct, to targets[g].
  std::byte* out = nullptr;
  std::ptrdiff_t out_stride_bytes = 0;
  const std::int64_t* targets = nullptr;
  /// Add to `out`. Not together with `unrounded`.
  bool accumulate = false;
  /// `out` holds sum_dtype(dtype).
  bool unrounded = false;

  std::byte* out_row(std::size_t group) const {
    const auto row = targets != nullptr ? targets[group] : static_cast<std::int64_t>(group);
    return out + row * out_stride_bytes;
  }
};

/// `out` overlaps no input.
void sum_segments(const SegmentSum& sum, ThreadPool* pool);

/// Adds `rows` pairwise into the first, and spoils the others. `dtype` is a real sum_dtype.
void add_pairwise(DType dtype, std::span<void* const> rows, std::size_t width);

}  // namespace gradsum::cpu
