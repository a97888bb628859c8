#include <gpu_launch.h>

#include "core/src/convert_value.h"
#include "core/src/gpu/runtime.h"
#include "core/src/gpu/walk.h"

namespace gradsum::gpu {
namespace {

template <class T>
GRADSUM_HD T& at(std::byte* memory, std::int64_t index) {
  return reinterpret_cast<T*>(memory)[index];
}

template <class Word, int words>
struct Move {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const auto offsets = walk(index);
    for (int word = 0; word < words; ++word) {
      at<Word>(to, offsets[1] * words + word) = at<Word>(from, offsets[0] * words + word);
    }
  }

  Walk<2> walk;
  std::byte* from;
  std::byte* to;
};

/// One kernel for all pairs of dtypes: a double or an int64 holds any real value exactly.
struct Convert {
  template <class Wide>
  GRADSUM_HD void store(std::int64_t index, Wide value) const {
    switch (to_real) {
      case DType::float16:
        at<Float16>(to, index) = convert_value<Float16>(value);
        break;
      case DType::bfloat16:
        at<BFloat16>(to, index) = convert_value<BFloat16>(value);
        break;
      case DType::float32:
        at<float>(to, index) = convert_value<float>(value);
        break;
      case DType::int32:
        at<std::int32_t>(to, index) = convert_value<std::int32_t>(value);
        break;
      case DType::int64:
        at<std::int64_t>(to, index) = convert_value<std::int64_t>(value);
        break;
      default:
        at<double>(to, index) = convert_value<double>(value);
    }
  }

  GRADSUM_HD double load_float(std::int64_t index) const {
    if (from_real == DType::float16) return convert_value<float>(at<Float16>(from, index));
    if (from_real == DType::bfloat16) return convert_value<float>(at<BFloat16>(from, index));
    return from_real == DType::float32 ? at<float>(from, index) : at<double>(from, index);
  }

  GRADSUM_HD void operator()(std::int64_t index) const {
    const auto offsets = walk(index);
    for (int part = 0; part < to_parts; ++part) {
      const std::int64_t source = offsets[0] * from_parts + part;
      const std::int64_t target = offsets[1] * to_parts + part;
      if (part < from_parts && is_integer(from_real)) {
        store<std::int64_t>(target, from_real == DType::int32 ? at<std::int32_t>(from, source)
                                                              : at<std::int64_t>(from, source));
      } else {
        store<double>(target, part < from_parts ? load_float(source) : 0);
      }
    }
  }

  Walk<2> walk;
  std::byte* from;
  std::byte* to;
  DType from_real;
  DType to_real;
  int from_parts;
  int to_parts;
};

}  // namespace

void convert(const Tensor& source, const Tensor& destination) {
  if (destination.size() == 0) return;
  const Device& device = destination.device();
  const DType dtype = destination.dtype();
  std::byte* from = source.address();
  std::byte* to = destination.address();
  if (source.dtype() == dtype && source.is_contiguous() && destination.is_contiguous()) {
    runtime().copy(to, from, static_cast<std::size_t>(source.size()) * element_bytes(dtype),
                   device);
    return;
  }
  Walk<2> walk;
  for (int axis = 0; axis < source.rank(); ++axis) {
    walk.add_axis(source.shape()[axis], {source.strides()[axis], destination.strides()[axis]});
  }
  if (source.dtype() != dtype) {
    launch(device, walk.count(),
           Convert{walk, from, to, real_dtype(source.dtype()), real_dtype(dtype),
                   is_complex(source.dtype()) ? 2 : 1, is_complex(dtype) ? 2 : 1});
  } else if (dtype == DType::complex128) {
    launch(device, walk.count(), Move<std::uint64_t, 2>{walk, from, to});
  } else if (element_bytes(dtype) == 8) {
    launch(device, walk.count(), Move<std::uint64_t, 1>{walk, from, to});
  } else if (element_bytes(dtype) == 4) {
    launch(device, walk.count(), Move<std::uint32_t, 1>{walk, from, to});
  } else {
    launch(device, walk.count(), Move<std::uint16_t, 1>{walk, from, to});
  }
}

}  // namespace gradsum::gpu
