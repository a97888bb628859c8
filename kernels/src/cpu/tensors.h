#pragma once

#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/sparse.h>

#include <span>

// The CPU forms of the public kernels. Callers have checked shapes, dtypes and ids. Inputs may have
// any strides and may overlap the output.

namespace gradsum::cpu {

enum class Rounding : std::uint8_t { to_dtype, none };

/// The deduplicated sum of one or more slices, with the first one's `rows`. Without rounding, the
/// values are of the sum_dtype. A defined `inverse` is contiguous, and receives each id's place.
IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding, const Tensor& inverse,
                    ThreadPool* pool);

void oneside_add(const IndexedSlices& slices, const Tensor& dense, ThreadPool* pool);

/// `ids` is contiguous int64, and `out` is contiguous and overlaps neither input.
void gather(const Tensor& table, const Tensor& ids, const Tensor& out, ThreadPool* pool);

/// out = the sum of `inputs`, none of which is absent.
void add_n(std::span<const Gradient> inputs, const Tensor& out, ThreadPool* pool);

}  // namespace gradsum::cpu
