#pragma once

#include <gradsum/core/dtype.h>

#include <complex>
#include <cstdint>
#include <type_traits>

namespace gradsum {

/// Calls `function(std::type_identity<T>{})` with the element type of `dtype`.
template <class Function>
decltype(auto) visit_dtype(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::float16:
      return function(std::type_identity<Float16>{});
    case DType::bfloat16:
      return function(std::type_identity<BFloat16>{});
    case DType::float32:
      return function(std::type_identity<float>{});
    case DType::float64:
      return function(std::type_identity<double>{});
    case DType::int32:
      return function(std::type_identity<std::int32_t>{});
    case DType::int64:
      return function(std::type_identity<std::int64_t>{});
    case DType::complex64:
      return function(std::type_identity<std::complex<float>>{});
    case DType::complex128:
      break;
  }
  return function(std::type_identity<std::complex<double>>{});
}

constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
constexpr bool is_complex(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}
constexpr bool is_real_float(DType dtype) { return !is_integer(dtype) && !is_complex(dtype); }

/// The dtype of an element's real part.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

/// The dtype in which sums of `dtype` are kept until their one rounding.
constexpr DType sum_dtype(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

}  // namespace gradsum
