#pragma once

#include <cstdint>
#include <cstring>

#include "core/src/host_device.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace gradsum {

GRADSUM_HD std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

GRADSUM_HD float float_of(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

GRADSUM_HD float widen_bfloat16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

GRADSUM_HD std::uint16_t round_to_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  // Rounding could carry a NaN's payload into infinity, so a NaN is only made quiet.
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<std::uint16_t>((bits >> 16) | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

#ifdef __CUDA_ARCH__
// The GPU has instructions for these.
GRADSUM_HD float widen_float16(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
GRADSUM_HD std::uint16_t round_to_float16(float value) {
  return __half_as_ushort(__float2half_rn(value));
}
#else
GRADSUM_HD float widen_float16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00U) return float_of(sign | 0x7f800000U | (magnitude << 13));
  if (magnitude >= 0x0400U) return float_of(sign | ((magnitude << 13) + (112U << 23)));
  return float_of(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
}

GRADSUM_HD std::uint16_t round_to_float16(float value) {
  const std::uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
  const std::uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  std::uint32_t result = 0;
  if (magnitude > 0x7f800000U) {
    result = 0x7e00U | ((magnitude >> 13) & 0x3ffU);
  } else if (magnitude >= bits_of(65520.0F)) {
    result = 0x7c00U;
  } else if (magnitude >= bits_of(0x1p-14F)) {
    result = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  } else {
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so this addition rounds.
    result = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  }
  return static_cast<std::uint16_t>(sign | result);
}
#endif

}  // namespace gradsum
