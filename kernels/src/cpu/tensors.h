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

/// Bags that have passed their checks. The tensors are contiguous.
struct PackedBags {
  /// int64.
  Tensor ids;
  /// int64: the start of each bag, and then the end of the last.
  Tensor bounds;
  /// Absent, or of the sum_dtype.
  Tensor weights;
};

/// Row g of `out` = the weighted sum of the rows of bag g. `out` is contiguous, overlaps no input,
/// and has the table's dtype or its sum_dtype.
void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out, ThreadPool* pool);

/// For each distinct id, the sum of its bags' rows of `gradient`, each times the conjugate weight.
IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags, ThreadPool* pool);

}  // namespace gradsum::cpu
