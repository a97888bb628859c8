#pragma once

#include <gradsum/core/dtype.h>

#include <cstdint>
#include <span>

// Runs of float32 to and from the bits of `half`, which is bfloat16 or float16. With no checks.

namespace gradsum::cpu {

/// Rounds to nearest, ties to even.
void round_to_halves(std::span<const float> values, DType half, std::uint16_t* out);
void widen_halves(std::span<const std::uint16_t> words, DType half, float* out);

/// Whether no value is NaN, or has a magnitude of `limit` or more.
bool all_below(std::span<const float> values, float limit);

}  // namespace gradsum::cpu
