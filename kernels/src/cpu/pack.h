#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/src/matrix_product.h"

namespace gradsum::cpu {

/// A part of an operand.
struct OperandBlock {
  DType dtype;
  Matrices matrix;
  std::int64_t rows;
  std::int64_t columns;
};

/// Real numbers of the dtype in which a block's products are summed.
struct Packed {
  std::byte* first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// A complex x + iy becomes (x y) in the left operand, and (x y; -y x) in the right one. The real
/// product of those is the complex product, as (real imaginary).
enum class Side : std::uint8_t { left, right };

void pack(const OperandBlock& block, Side side, const Packed& to);

}  // namespace gradsum::cpu
