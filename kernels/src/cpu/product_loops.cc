#include "kernels/src/cpu/product_loops.h"

#include <array>
#include <type_traits>

#include "kernels/src/cpu/reals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/product_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr std::int64_t lanes = hn::MaxLanes(hn::ScalableTag<T>());

template <class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::MulAdd(a, b, sum);
  } else {
    return a * b + sum;
  }
}

/// `rows` rows of `a` times one panel. Six rows of two vectors fill the 16 registers of AVX2.
template <int rows, class T>
HWY_INLINE void multiply_panel(const BlockProduct& block, std::int64_t first_row,
                               std::int64_t first_column) {
  const hn::ScalableTag<T> d;
  const std::int64_t a_stride = block.a_stride;
  const T* a = static_cast<const T*>(block.a) + first_row * a_stride;
  const T* panel =
      static_cast<const T*>(block.b) + first_column / (2 * lanes<T>)*block.panel_stride;
  std::array<hn::Vec<decltype(d)>, rows> left;
  std::array<hn::Vec<decltype(d)>, rows> right;
#pragma GCC unroll 6
  for (int row = 0; row < rows; ++row) left[row] = right[row] = hn::Zero(d);
  for (std::int64_t at = 0; at < block.depth; ++at) {
    const auto b_left = hn::LoadU(d, panel + at * block.b_stride);
    const auto b_right = hn::LoadU(d, panel + at * block.b_stride + lanes<T>);
#pragma GCC unroll 6
    for (int row = 0; row < rows; ++row) {
      const auto factor = hn::Set(d, a[row * a_stride + at]);
      left[row] = multiply_add(factor, b_left, left[row]);
      right[row] = multiply_add(factor, b_right, right[row]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < rows; ++row) {
    T* sums = static_cast<T*>(block.sums) + (first_row + row) * block.sums_stride + first_column;
    hn::StoreU(hn::LoadU(d, sums) + left[row], d, sums);
    hn::StoreU(hn::LoadU(d, sums + lanes<T>) + right[row], d, sums + lanes<T>);
  }
}

template <class T>
void by_panels(const BlockProduct& block) {
  for (std::int64_t column = 0; column < block.columns; column += 2 * lanes<T>) {
    std::int64_t row = 0;
    for (; row + 6 <= block.rows; row += 6) multiply_panel<6, T>(block, row, column);
    for (; row < block.rows; ++row) multiply_panel<1, T>(block, row, column);
  }
}

template <class T>
HWY_INLINE T inner_product(const T* a, const T* b, std::int64_t length) {
  const hn::ScalableTag<T> d;
  auto even = hn::Zero(d);
  auto odd = hn::Zero(d);
  std::int64_t at = 0;
  for (; at + 2 * lanes<T> <= length; at += 2 * lanes<T>) {
    even = multiply_add(hn::LoadU(d, a + at), hn::LoadU(d, b + at), even);
    odd = multiply_add(hn::LoadU(d, a + at + lanes<T>), hn::LoadU(d, b + at + lanes<T>), odd);
  }
  T sum = hn::GetLane(hn::SumOfLanes(d, even + odd));
  for (; at < length; ++at) sum += a[at] * b[at];
  return sum;
}

template <class T>
void by_columns(const BlockProduct& block) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const T* a = static_cast<const T*>(block.a) + row * block.a_stride;
    T* sums = static_cast<T*>(block.sums) + row * block.sums_stride;
    for (std::int64_t column = 0; column < block.columns; ++column) {
      const T* b = static_cast<const T*>(block.b) + column * block.depth;
      sums[column] += inner_product(a, b, block.depth);
    }
  }
}

template <class T>
constexpr ProductLoops loops_of = {2 * lanes<T>, by_panels<T>, by_columns<T>};

ProductLoops choose_product_loops(DType dtype) {
  return visit_reals(dtype, [](auto type) { return loops_of<Sum<typename decltype(type)::type>>; });
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(choose_product_loops);

ProductLoops product_loops(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_product_loops)(dtype);
}

}  // namespace gradsum::cpu
#endif
