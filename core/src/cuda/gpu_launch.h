#pragma once

#include <algorithm>
#include <cstdint>

#include "core/src/cuda/calls.h"
#include "core/src/host_device.h"

namespace gradsum::gpu {

constexpr int block_threads = 256;

template <class Body>
__global__ void __launch_bounds__(block_threads)
    run_threads(std::int64_t count, const __grid_constant__ Body body) {
  const std::int64_t all_threads = std::int64_t{gridDim.x} * block_threads;
  for (std::int64_t index = std::int64_t{blockIdx.x} * block_threads + threadIdx.x; index < count;
       index += all_threads) {
    body(index);
  }
}

/// Queues body(0) to body(count - 1). The calls run in any order, and none waits for another or
/// shares memory with it. That is why a plain loop can stand in for this.
template <class Body>
void launch(const Device& device, std::int64_t count, const Body& body) {
  if (count == 0) return;
  const auto blocks = static_cast<unsigned>(
      std::min<std::int64_t>((count + block_threads - 1) / block_threads, 1 << 30));
  const cuda::Current current(device.index());
  run_threads<<<blocks, block_threads, 0, cuda::stream_of(device)>>>(count, body);
  cuda::check(cudaGetLastError(), "launch");
}

}  // namespace gradsum::gpu
