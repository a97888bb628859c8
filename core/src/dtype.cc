#include <gradsum/core/dtype.h>

#include <array>

#include "core/src/dtypes.h"
#include "core/src/half.h"

namespace gradsum {

std::size_t element_bytes(DType dtype) {
  return visit_dtype(dtype, [](auto type) { return sizeof(typename decltype(type)::type); });
}

std::string_view to_string(DType dtype) {
  static constexpr std::array<std::string_view, 8> names = {
      "float16", "bfloat16", "float32", "float64", "int32", "int64", "complex64", "complex128"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "an unknown dtype";
}

Float16::Float16(float value) : bits(round_to_float16(value)) {}
Float16::operator float() const { return widen_float16(bits); }

BFloat16::BFloat16(float value) : bits(round_to_bfloat16(value)) {}
BFloat16::operator float() const { return widen_bfloat16(bits); }

}  // namespace gradsum
