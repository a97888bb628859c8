#include "core/src/convert.h"

#include <cstring>

#include "core/src/convert_value.h"

namespace gradsum {
namespace {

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
    line(source.address() + from * from_item, from_stride, destination.address() + to * to_item,
         to_stride, count);
  }
}

}  // namespace gradsum
