#include "core/src/convert.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "core/src/dtypes.h"
#include "core/src/half.h"

namespace gradsum {
namespace {

/// Narrows with the last bit set if anything was lost, so that a second rounding to 16 bits gives
/// what a single rounding would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (static_cast<double>(nearest) == value || !std::isfinite(nearest)) return nearest;
  const bool overshot = std::abs(static_cast<double>(nearest)) > std::abs(value);
  return float_of((bits_of(nearest) - (overshot ? 1U : 0U)) | 1U);
}

/// The same for an integer, which may not even fit a double: its low 11 bits become one bit.
float round_to_odd(std::int64_t value) {
  constexpr std::int64_t exact_max = std::int64_t{1} << 53;
  const bool fits = (-exact_max <= value && value <= exact_max) || (value & 0x7ff) == 0;
  return round_to_odd(static_cast<double>(fits ? value : (value & ~0x7ff) | 0x800));
}

template <class To, class From>
To convert_value(From value) {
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
    return To(round_to_odd(Wide{value}));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= -static_cast<From>(Limits::min())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

using Line = void (*)(const std::byte* from, std::int64_t from_stride, std::byte* to,
                      std::int64_t to_stride, std::int64_t count);

template <class To, class From>
void convert_line(const std::byte* from, std::int64_t from_stride, std::byte* to,
                  std::int64_t to_stride, std::int64_t count) {
  if (std::is_same_v<To, From> && from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(To));
    return;
  }
  const auto* source = reinterpret_cast<const From*>(from);
  auto* destination = reinterpret_cast<To*>(to);
  for (std::int64_t i = 0; i < count; ++i) {
    destination[i * to_stride] = convert_value<To>(source[i * from_stride]);
  }
}

Line line_for(DType from, DType to) {
  return visit_dtype(from, [&]<class From>(std::type_identity<From>) {
    return visit_dtype(to, []<class To>(std::type_identity<To>) -> Line {
      if constexpr (is_complex(dtype_of<From>()) && !is_complex(dtype_of<To>())) {
        return nullptr;
      } else {
        return convert_line<To, From>;
      }
    });
  });
}

}  // namespace

void convert(const Tensor& source, const Tensor& destination) {
  if (destination.size() == 0) return;
  const Line line = line_for(source.dtype(), destination.dtype());
  const Shape& shape = destination.shape();
  const Strides& from_strides = source.strides();
  const Strides& to_strides = destination.strides();

  // A line covers as many inner axes as both tensors step through evenly.
  int outer = shape.rank();
  std::int64_t count = 1;
  std::int64_t from_stride = 1;
  std::int64_t to_stride = 1;
  for (; outer > 0; --outer) {
    const int axis = outer - 1;
    if (shape[axis] == 1) continue;
    if (count == 1) {
      from_stride = from_strides[axis];
      to_stride = to_strides[axis];
    } else if (from_strides[axis] != from_stride * count || to_strides[axis] != to_stride * count) {
      break;
    }
    count *= shape[axis];
  }

  const auto from_item = static_cast<std::int64_t>(element_bytes(source.dtype()));
  const auto to_item = static_cast<std::int64_t>(element_bytes(destination.dtype()));
  for (std::int64_t index = 0; index < destination.size() / count; ++index) {
    std::int64_t from = 0;
    std::int64_t to = 0;
    std::int64_t rest = index;
    for (int axis = outer - 1; axis >= 0; --axis) {
      from += rest % shape[axis] * from_strides[axis];
      to += rest % shape[axis] * to_strides[axis];
      rest /= shape[axis];
    }
    line(source.bytes() + from * from_item, from_stride, destination.bytes() + to * to_item,
         to_stride, count);
  }
}

}  // namespace gradsum
