#pragma once

#include <gradsum/core/tensor.h>

// Copies between the host and a GPU. They go piece by piece through pinned buffers, so that the bus
// moves one piece while the processor copies another. All tensors are contiguous.

namespace gradsum::gpu {

/// The copy runs beside the work already queued on `device`, and later work waits for it. The host
/// does not wait, unless 64 MiB are on their way. `source` is the caller's again on return.
Tensor upload(const Tensor& source, const Device& device);

/// Waits for the work queued on the source's stream.
void download(const Tensor& source, const Tensor& destination);

/// Between two streams or GPUs, in the order of both streams. The host does not wait.
void copy_across(const Tensor& source, const Tensor& destination);

}  // namespace gradsum::gpu
