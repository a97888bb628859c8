#pragma once

#include <gradsum/core/tensor.h>

#include <span>

#include "kernels/src/broadcast.h"
#include "kernels/src/gpu/backend.h"
#include "kernels/src/matrix_product.h"
#include "kernels/src/step_rule.h"

// The kernels that the GPU back end is made of. Only id_range and group wait for the stream.

namespace gradsum::gpu {

void run_pass(const Pass& pass, const Device& device);
void multiply_matrices(const MatrixProduct& product, const Device& device);
/// Sets the float32 `overflow` to 1 if some value was left as it was, to keep it finite.
void update_rows(const StepRule& rule, const Tensor& table, const Tensor& ids,
                 const Tensor& gradients, const Tensor& overflow);

struct IdRange {
  std::int64_t lowest;
  std::int64_t highest;
  /// The bits in which some two ids differ.
  std::uint64_t varying;
};

/// `ids` is contiguous int64 here and below, and here not empty.
IdRange id_range(const Tensor& ids);
/// `rows`, if there are any, is above all ids, none of which is negative.
Groups group(const Tensor& ids, std::optional<std::int64_t> rows, bool with_inverse);
/// For each of `count` positions, the segment of `offsets` that holds it.
Tensor segment_numbers(const Tensor& offsets, std::int64_t count);

void gather(const Tensor& table, const Tensor& ids, const Tensor& out);

/// One input of a dense sum: contiguous `values`, which are the rows at distinct `ids` if there are
/// ids. They have the sum's dtype, or its sum_dtype.
struct Term {
  Tensor values;
  Tensor ids{};
};

/// `out` is contiguous, and may be a dense term.
void sum_terms(std::span<const Term> terms, const Tensor& out);

/// A sum of rows for each segment. Absent index tensors stand for the identity; the others are
/// contiguous. The order of additions depends only on a segment's size.
struct SegmentSum {
  /// int64. Segment g has the entries from offsets[g] up to offsets[g + 1], perhaps none.
  Tensor offsets;
  std::int64_t entries = 0;
  /// int32: each entry's position.
  Tensor positions{};
  /// int64: each position's row of `values`.
  Tensor rows{};
  /// Of the sum_dtype: each position's factor.
  Tensor weights{};
  bool conjugate_weights = false;
  Tensor values;

  /// Of the values' dtype or its sum_dtype. It overlaps no input.
  Tensor out;
  /// int64 and distinct: each segment's row of `out`.
  Tensor targets{};
  bool accumulate = false;
};

void sum_segments(const SegmentSum& sum);

}  // namespace gradsum::gpu
