#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/src/host_device.h"

// Atomic operations for kernels. They are on integers only, and decide where things are kept, never
// a value. Each returns what was there. The emulator runs one thread at a time.

namespace gradsum::gpu {

GRADSUM_HD std::int32_t fetch_add(std::int32_t* at, std::int32_t amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd(at, amount);
#else
  return std::exchange(*at, *at + amount);
#endif
}

GRADSUM_HD std::int64_t fetch_add(std::int64_t* at, std::int64_t amount) {
#ifdef __CUDA_ARCH__
  return static_cast<std::int64_t>(atomicAdd(reinterpret_cast<unsigned long long*>(at),
                                             static_cast<unsigned long long>(amount)));
#else
  return std::exchange(*at, *at + amount);
#endif
}

/// Writes `desired` if `expected` is there.
GRADSUM_HD std::int32_t compare_exchange(std::int32_t* at, std::int32_t expected,
                                         std::int32_t desired) {
#ifdef __CUDA_ARCH__
  return atomicCAS(at, expected, desired);
#else
  return std::exchange(*at, *at == expected ? desired : *at);
#endif
}

/// Makes it at least `value`. Most threads of a kernel find that it is, and only read.
GRADSUM_HD void raise_to(std::uint64_t* at, std::uint64_t value) {
#ifdef __CUDA_ARCH__
  if (*static_cast<volatile std::uint64_t*>(at) < value)
    atomicMax(reinterpret_cast<unsigned long long*>(at), value);
#else
  *at = std::max(*at, value);
#endif
}

}  // namespace gradsum::gpu
