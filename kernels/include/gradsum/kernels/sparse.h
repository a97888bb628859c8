#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>
#include <gradsum/kernels/options.h>

// Kernels on rows. They take every dtype and any strides. An id outside a known height throws Error
// before anything is written. `pool` shares out large inputs and changes no bit of a result.

namespace gradsum {

/// The same sparse tensor with one-dimensional, ascending, distinct ids, each with the sum of its
/// rows. The result shares no memory with `slices`.
IndexedSlices deduplicate(const IndexedSlices& slices, ThreadPool* pool = nullptr);

struct Deduplicated {
  IndexedSlices slices;
  /// int64, in the shape of the original ids: the index of each in `slices.ids()`.
  Tensor inverse;
};

Deduplicated deduplicate_with_inverse(const IndexedSlices& slices, ThreadPool* pool = nullptr);

/// Adds the sum of each id's rows to that row of `dense`, in place. The two may overlap.
void oneside_add(const IndexedSlices& slices, const Tensor& dense, ThreadPool* pool = nullptr);

/// The rows of `table` at `ids`, which are int64 or int32: the ids' shape followed by a row's.
Tensor gather(const Tensor& table, const Tensor& ids, const KernelOptions& options = {});

/// The dense form of `slices`. Its height is `slices.rows()`, or else that of `options.out`.
Tensor to_dense(const IndexedSlices& slices, const KernelOptions& options = {});

}  // namespace gradsum
