#pragma once

#include "kernels/src/backend.h"

namespace gradsum::gpu {

/// Equal ids, grouped. All tensors are on the GPU, and flat.
struct Groups {
  /// Ascending.
  Tensor distinct;
  /// int64: for each position in the batch, its group.
  Tensor inverse;
  /// Group g holds positions[offsets[g]] up to positions[offsets[g + 1]], ascending. They are int64
  /// and int32.
  Tensor offsets;
  Tensor positions;
};

/// With the two halves of deduplication, for a worker that groups a batch once for pull and push.
class GpuBackend : public Backend {
 public:
  /// `ids` is contiguous int64. It waits for the stream, because the ids decide the result's size.
  virtual Groups group(const Tensor& ids) const = 0;
  /// `values` has a row for each position, and `out`, of its dtype or sum_dtype, for each group.
  virtual void sum_groups(const Groups& groups, const Tensor& values, const Tensor& out) const = 0;
};

/// Throws Error if the build has no CUDA.
const GpuBackend& backend();

}  // namespace gradsum::gpu
