#pragma once

#include <gradsum/core/tensor.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/src/convert_value.h"
#include "core/src/gpu/walk.h"
#include "kernels/src/broadcast.h"

// How kernels see elements: T in memory, and Wide<T> in arithmetic.

namespace gradsum::gpu {

#define GRADSUM_ELEMENT_RULE GRADSUM_HD
#include "kernels/src/arithmetic_rules-inl.h"
#undef GRADSUM_ELEMENT_RULE

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
GRADSUM_HD Wide<T> widen(T value) {
  return convert_value<Wide<T>>(value);
}

/// Calls `function(std::type_identity<T>{})`. Integers are unsigned, so that they wrap.
template <class Function>
void visit_elements(DType dtype, const Function& function) {
  visit_dtype(dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    if constexpr (std::is_integral_v<T>) {
      function(std::type_identity<std::make_unsigned_t<T>>{});
    } else if constexpr (is_complex(dtype_of<T>())) {
      function(std::type_identity<Complex<typename T::value_type>>{});
    } else {
      function(type);
    }
  });
}

constexpr std::size_t pack_bytes = 16;

/// The elements in one 16-byte access.
template <class T>
constexpr int pack_lanes = static_cast<int>(pack_bytes / sizeof(T));

inline bool is_pack_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % pack_bytes == 0;
}

/// Neighbouring elements that one instruction loads or stores.
template <class T, int lanes>
struct alignas(lanes == 1 ? alignof(T) : pack_bytes) Pack {
  T lane[lanes];
};

template <class T, int lanes>
GRADSUM_HD void store_pack(Pack<T, lanes>* to, const Pack<T, lanes>& pack) {
#ifdef __CUDA_ARCH__
  // nvcc splits the plain assignment of a pack that was filled lane by lane.
  if constexpr (lanes > 1) {
    uint4 words[sizeof pack / pack_bytes];
    memcpy(words, &pack, sizeof pack);
    for (std::size_t i = 0; i < sizeof pack / pack_bytes; ++i)
      __stwb(reinterpret_cast<uint4*>(to) + i, words[i]);
  } else
#endif
  {
    *to = pack;
  }
}

/// Elements offset to offset + lanes - 1 of `memory`, which holds T.
template <class T, int lanes>
GRADSUM_HD std::array<Wide<T>, lanes> load(const std::byte* memory, std::int64_t offset) {
  const auto pack =
      *reinterpret_cast<const Pack<T, lanes>*>(reinterpret_cast<const T*>(memory) + offset);
  std::array<Wide<T>, lanes> values{};
  for (int i = 0; i < lanes; ++i) values[i] = widen(pack.lane[i]);
  return values;
}

template <class V, std::size_t lanes>
GRADSUM_HD void add_to(std::array<V, lanes>& sums, const std::array<V, lanes>& terms) {
  for (std::size_t i = 0; i < lanes; ++i) sums[i] = sums[i] + terms[i];
}

template <class T, int lanes>
GRADSUM_HD void store(std::byte* memory, std::int64_t offset, std::array<Wide<T>, lanes> values,
                      bool accumulate = false) {
  if (accumulate) add_to(values, load<T, lanes>(memory, offset));
  Pack<T, lanes> pack{};
  for (int i = 0; i < lanes; ++i) pack.lane[i] = convert_value<T>(values[i]);
  store_pack(reinterpret_cast<Pack<T, lanes>*>(reinterpret_cast<T*>(memory) + offset), pack);
}

/// The rows of a tensor with any strides. Offsets count elements, or `words` for each.
struct Rows {
  explicit Rows(const Tensor& tensor, std::int64_t words = 1)
      : data(tensor.address()), stride(tensor.strides()[0] * words) {
    for (int axis = 1; axis < tensor.rank(); ++axis) {
      columns.add_axis(tensor.shape()[axis], {tensor.strides()[axis] * words});
    }
    columns.add_axis(words, {1});
  }

  /// Whether every row is whole aligned packs.
  bool has_packs(int lanes) const {
    return columns.is_unbroken() && columns.count() % lanes == 0 && stride % lanes == 0 &&
           is_pack_aligned(data);
  }

  std::byte* data;
  std::int64_t stride;
  Walk<1> columns;
};

/// Null for an absent tensor.
template <class T>
T* pointer_to(const Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.address());
}

GRADSUM_HD std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

/// The last of `count` segments that starts at or before `entry`, and so the one that holds it.
GRADSUM_HD std::int64_t segment_of(const std::int64_t* offsets, std::int64_t count,
                                   std::int64_t entry) {
  std::int64_t low = 0;
  while (count > 1) {
    const std::int64_t half = count / 2;
    if (offsets[low + half] <= entry) low += half;
    count -= half;
  }
  return low;
}

}  // namespace gradsum::gpu
