#pragma once

#include "kernels/src/backend.h"
#include "kernels/src/gpu/batch.h"

namespace gradsum::gpu {

/// With the kernels of a worker's step, which only queue their work.
class GpuBackend : public Backend {
 public:
  /// `ids` is int64. If some are not below `rows`, the facts show it, and groups may repeat an id.
  virtual Batch make_batch(const Tensor& ids, std::optional<std::int64_t> rows,
                           int shards) const = 0;
  virtual void sum_segments(const SegmentSum& sum) const = 0;
  /// The `counts` that go with a batch's `sums`, as in RowSums. Positions whose `rows`, as in
  /// SegmentSum, are -1 do not count. The id `padding` loses its gradient.
  virtual Tensor count_ids(const Batch& batch, const Tensor& sums, const Tensor& rows,
                           std::optional<std::int64_t> padding) const = 0;
  /// For each group, the sum of its positions' int32 `counts`. Groups are short.
  virtual Tensor add_counts(const Batch& batch, const Tensor& counts) const = 0;
  /// One int64. Its high half is the bits of the largest magnitude in the first `count` rows, NaN
  /// being the largest of all, and its low half is the complement of that row.
  virtual Tensor find_peak(const Tensor& values, const Tensor& count) const = 0;
  virtual BagLayout lay_out_bags(const BagShapes& shapes) const = 0;
};

/// Throws Error if the build has no CUDA.
const GpuBackend& backend();

}  // namespace gradsum::gpu
