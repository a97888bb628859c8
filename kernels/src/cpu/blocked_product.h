#pragma once

#include <cstdint>

#include "kernels/src/matrix_product.h"

namespace gradsum::cpu {

enum class Blocking : std::uint8_t {
  /// Vectors run along the rows of `b`, which is packed in panels for the many rows of `a`.
  general,
  /// The same, but `b` is read about once, so it is taken in its own order, a few rows at a time.
  few_rows,
  /// Vectors run along the depth, because `out` is too narrow to fill them.
  few_columns,
};

struct BlockedMethod {
  Blocking blocking = Blocking::general;
  /// The blocking is that of the transposed product.
  bool transposed = false;
};

/// Methods differ in their order of additions, so all tiles of a product use that of the whole.
BlockedMethod blocked_method(const MatrixProduct& product);

/// The first matrix of the batch, on the calling thread. It takes every dtype and any strides.
void blocked_multiply(const MatrixProduct& product, BlockedMethod method);

}  // namespace gradsum::cpu
