#pragma once

#include <gradsum/core/tensor.h>

#include <span>

#include "kernels/src/broadcast.h"
#include "kernels/src/gpu/backend.h"
#include "kernels/src/matrix_product.h"
#include "kernels/src/step_rule.h"

// The kernels that the GPU back end is made of. Only id_range and group wait for the stream.

namespace gradsum::gpu {

/// Equal ids, grouped. All tensors are on the GPU, and flat.
struct Groups {
  /// Ascending.
  Tensor distinct;
  /// These are as in Batch.
  Tensor inverse;
  Tensor offsets;
  Tensor positions;
};

void run_pass(const Pass& pass, const Device& device);
void multiply_matrices(const MatrixProduct& product, const Device& device);

/// One step of a rule on some rows, each of which has its values and then their state.
struct RowUpdate {
  /// int64: each row's address, or 0 to leave its gradient out.
  Tensor addresses;
  /// As in Ids.
  Tensor count{};
  /// Whether all those addresses are multiples of 16.
  bool aligned = false;
  /// Contiguous float32, with a row for each address.
  Tensor gradients;
  float divisor = 1;
  /// One int64. It is set to 1 if some value was left as it was, to keep it finite.
  Tensor overflow;
};

void update_rows(const StepRule& rule, const RowUpdate& update);
/// The addresses of those rows of a contiguous table.
Tensor addresses_of(const Tensor& table, const Tensor& ids);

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

// These are GpuBackend's calls of the same names.
void sum_segments(const SegmentSum& sum);
Batch make_batch(const Tensor& ids, std::optional<std::int64_t> rows, int shards);
Tensor count_ids(const Batch& batch, const Tensor& sums, const Tensor& rows,
                 std::optional<std::int64_t> padding);
Tensor add_counts(const Batch& batch, const Tensor& counts);
Tensor find_peak(const Tensor& values, const Tensor& count);
BagLayout lay_out_bags(const BagShapes& shapes);

}  // namespace gradsum::gpu
