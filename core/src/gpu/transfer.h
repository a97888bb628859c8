#pragma once

#include <gradsum/core/tensor.h>

#include <functional>

// Copies between the host and a GPU. They go piece by piece through pinned buffers, so that the bus
// moves one piece while the processor copies another. All tensors are contiguous.

namespace gradsum::gpu {

/// The copy runs beside the work already queued on `device`, and later work waits for it. The host
/// does not wait, unless 64 MiB are on their way. `source` is the caller's again on return.
Tensor upload(const Tensor& source, const Device& device);
/// The same for float32 rows of up to 1 MiB each, wherever `row(i)` says that they are.
Tensor upload_rows(std::size_t rows, std::size_t width,
                   const std::function<const float*(std::size_t)>& row, const Device& device);

/// Waits for the work queued on the source's stream.
void download(const Tensor& source, const Tensor& destination);

/// Between two streams or GPUs, in the order of both streams. The host does not wait.
void copy_across(const Tensor& source, const Tensor& destination);

/// A copy for another stream of the same GPU. The source's stream does not wait for that one.
Tensor hand_over(const Tensor& source, const Device& stream);

}  // namespace gradsum::gpu
