#pragma once

#include <cstdint>

#include "kernels/src/matrix_product.h"

namespace gradsum::cpu {

enum class BlockedMethod : std::uint8_t {
  /// Vectors run along the rows of `b` and `out`.
  panels,
  /// Vectors run along the depth, for an `out` too narrow to fill them.
  columns,
  /// The same for the transposed product, for an `out` of one row.
  rows,
};

/// Methods differ in their order of additions, so all tiles of a product use that of the whole.
BlockedMethod blocked_method(const MatrixProduct& product);

/// The first matrix of the batch, on the calling thread. It takes every dtype and any strides.
void blocked_multiply(const MatrixProduct& product, BlockedMethod method);

}  // namespace gradsum::cpu
