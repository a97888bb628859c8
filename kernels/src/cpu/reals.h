#pragma once

#include <type_traits>

#include "core/src/dtypes.h"

namespace gradsum::cpu {

/// The type in which sums of the real type T are kept.
template <class T>
using Sum = std::conditional_t<sizeof(T) == 2, float, T>;

/// Calls `function(std::type_identity<T>{})` with the real type that the loops use for `dtype`.
/// Integers are unsigned, which wraps and gives the same bits.
template <class Function>
auto visit_reals(DType dtype, const Function& function) {
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T> type) {
    if constexpr (std::is_integral_v<T>) {
      return function(std::type_identity<std::make_unsigned_t<T>>{});
    } else if constexpr (is_complex(dtype_of<T>())) {
      return function(std::type_identity<typename T::value_type>{});
    } else {
      return function(type);
    }
  });
}

}  // namespace gradsum::cpu
