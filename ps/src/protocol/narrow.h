#pragma once

#include <gradsum/core/dtype.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/src/memory.h"
#include "ps/src/protocol/array.h"

// Floats as the words of a 16-bit `wire`, which is bfloat16 or float16.

namespace gradsum::ps {

/// The least magnitude that rounds to infinity. This one also takes float32.
float overflow_limit(DType wire);

/// The place of the first value that is NaN or has a magnitude of `limit` or more.
std::optional<std::size_t> first_not_below(std::span<const float> values, float limit);
/// The place of the first value that is NaN or would round to infinity.
std::optional<std::size_t> first_overflow(std::span<const float> values, DType wire);

/// Rounds to nearest, ties to even. `out` has room for as many.
void narrow(std::span<const float> values, DType wire, std::uint16_t* out);
Array<std::uint16_t> narrow(std::span<const float> values, DType wire, const BufferPool& buffers);

/// Exact.
void widen(std::span<const std::uint16_t> words, DType wire, float* out);
Array<float> widen(std::span<const std::uint16_t> words, DType wire, const BufferPool& buffers);

}  // namespace gradsum::ps
