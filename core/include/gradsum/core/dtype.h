#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace gradsum {

enum class DType : std::uint8_t {
  float16,
  bfloat16,
  float32,
  float64,
  int32,
  int64,
  complex64,
  complex128,
};

std::size_t element_bytes(DType dtype);
std::string_view to_string(DType dtype);

/// IEEE binary16 storage. Conversion from float rounds to nearest, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
  std::uint16_t bits;
};

/// The upper half of a float. Conversion from float rounds to nearest, ties to even.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
  std::uint16_t bits;
};

/// The dtype whose elements are `T`, const or not.
template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<Plain, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_same_v<Plain, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<Plain, std::int32_t>) {
    return DType::int32;
  } else if constexpr (std::is_same_v<Plain, std::int64_t>) {
    return DType::int64;
  } else if constexpr (std::is_same_v<Plain, std::complex<float>>) {
    return DType::complex64;
  } else {
    static_assert(std::is_same_v<Plain, std::complex<double>>, "gradsum has no dtype for T");
    return DType::complex128;
  }
}

}  // namespace gradsum
