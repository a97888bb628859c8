#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "core/src/dtypes.h"
#include "core/src/half.h"

namespace gradsum {

/// Narrows with the last bit set if anything was lost, so that a second rounding to 16 bits gives
/// what a single rounding would.
GRADSUM_HD float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (static_cast<double>(nearest) == value || !std::isfinite(nearest)) return nearest;
  const bool overshot = std::abs(static_cast<double>(nearest)) > std::abs(value);
  return float_of((bits_of(nearest) - (overshot ? 1U : 0U)) | 1U);
}

/// The same for an integer, which may not even fit a double: its low 11 bits become one bit.
GRADSUM_HD float round_to_odd(std::int64_t value) {
  constexpr std::int64_t exact_max = std::int64_t{1} << 53;
  const bool fits = (-exact_max <= value && value <= exact_max) || (value & 0x7ff) == 0;
  return round_to_odd(static_cast<double>(fits ? value : (value & ~0x7ff) | 0x800));
}

template <class To, class From>
GRADSUM_HD To convert_value(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Float16>) {
    return convert_value<To>(widen_float16(value.bits));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert_value<To>(widen_bfloat16(value.bits));
  } else if constexpr (is_complex(dtype_of<To>())) {
    using Real = typename To::value_type;
    return To(static_cast<Real>(std::real(value)), static_cast<Real>(std::imag(value)));
  } else if constexpr (is_half(dtype_of<To>()) && !std::is_same_v<From, float>) {
    using Wide = std::conditional_t<std::is_integral_v<From>, std::int64_t, double>;
    return convert_value<To>(round_to_odd(Wide{value}));
  } else if constexpr (is_half(dtype_of<To>())) {
    To half{};
    half.bits = std::is_same_v<To, Float16> ? round_to_float16(value) : round_to_bfloat16(value);
    return half;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= -static_cast<From>(Limits::min())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace gradsum
