#include "kernels/src/cpu/pack.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/src/dtypes.h"
#include "core/src/half.h"
#include "kernels/src/cpu/sum_loops.h"

namespace gradsum::cpu {
namespace {

float widen(Float16 value) { return widen_float16(value.bits); }
float widen(BFloat16 value) { return widen_bfloat16(value.bits); }
template <class T>
T widen(T value) {
  return value;
}

/// Calls put(element, row, column), reading a few lines of the source at a time.
template <class T, class Put>
void for_each_element(const OperandBlock& block, const Put& put) {
  constexpr std::int64_t lines = 8;
  const T* first = reinterpret_cast<const T*>(block.matrix.first);
  const std::int64_t down = block.matrix.row_stride;
  const std::int64_t across = block.matrix.column_stride;
  const std::int64_t step = std::abs(down) < std::abs(across) ? lines : block.columns;
  for (std::int64_t begin = 0; begin < block.columns; begin += step) {
    const std::int64_t end = std::min(begin + step, block.columns);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      for (std::int64_t column = begin; column < end; ++column) {
        put(first[row * down + column * across], row, column);
      }
    }
  }
}

template <class T>
void pack_real(const OperandBlock& block, Packed to) {
  auto* out = reinterpret_cast<decltype(widen(T{}))*>(to.first);
  for_each_element<T>(block, [=](T value, std::int64_t row, std::int64_t column) {
    out[row * to.row_stride + column * to.column_stride] = widen(value);
  });
}

template <class T>
void pack_complex(const OperandBlock& block, Side side, Packed to) {
  using Real = typename T::value_type;
  auto* out = reinterpret_cast<Real*>(to.first);
  const bool conjugate = block.matrix.conjugate;
  const std::int64_t down = to.row_stride * (side == Side::right ? 2 : 1);
  for_each_element<T>(block, [=](const T& value, std::int64_t row, std::int64_t column) {
    const Real imaginary = conjugate ? -value.imag() : value.imag();
    Real* at = out + row * down + 2 * column * to.column_stride;
    at[0] = value.real();
    at[to.column_stride] = imaginary;
    if (side == Side::left) return;
    at[to.row_stride] = -imaginary;
    at[to.row_stride + to.column_stride] = value.real();
  });
}

/// Whether the rows are real, unbroken, and worth a call each.
bool has_runs(const OperandBlock& block) {
  return !is_complex(block.dtype) && block.matrix.column_stride == 1 &&
         block.columns >= (is_half(block.dtype) ? 8 : 32);
}

/// The sum of one run is its widened copy.
void pack_runs(const OperandBlock& block, const Packed& to) {
  const auto sum_runs = sum_loops(block.dtype).sum_runs;
  const auto from_bytes = static_cast<std::int64_t>(element_bytes(block.dtype));
  const auto to_bytes = static_cast<std::int64_t>(element_bytes(sum_dtype(block.dtype)));
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::byte* run = block.matrix.first + row * block.matrix.row_stride * from_bytes;
    sum_runs({&run, 1}, 0, static_cast<std::size_t>(block.columns),
             to.first + row * to.row_stride * to_bytes);
  }
}

}  // namespace

void pack(const OperandBlock& block, Side side, const Packed& to) {
  const OperandBlock turned{block.dtype, block.matrix.transposed(), block.columns, block.rows};
  if (has_runs(block) && to.column_stride == 1) {
    pack_runs(block, to);
  } else if (has_runs(turned) && to.row_stride == 1) {
    pack_runs(turned, {to.first, to.column_stride, 1});
  } else {
    visit_dtype(block.dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (is_complex(dtype_of<T>())) {
        pack_complex<T>(block, side, to);
      } else {
        pack_real<T>(block, to);
      }
    });
  }
}

}  // namespace gradsum::cpu
