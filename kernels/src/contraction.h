#pragma once

#include <gradsum/core/tensor.h>

#include "kernels/src/matrix_product.h"

namespace gradsum {

/// Axes [begin, end) of a tensor, taken as one.
struct AxisRange {
  int begin = 0;
  int end = 0;
};

/// A tensor seen as a batch of matrices. The three ranges cover its axes. An operand with no batch
/// axes is the same for the whole batch.
struct Folded {
  Tensor tensor;
  AxisRange batch{};
  AxisRange rows{};
  AxisRange columns{};
  bool conjugate = false;
};

/// out = a b, or out += a b, for each matrix of the batch.
struct Contraction {
  Folded a;
  Folded b;
  Folded out;
  bool accumulate = false;
};

/// A MatrixProduct, and the tensors that it points into.
struct LoweredProduct {
  MatrixProduct product;
  Tensor a;
  Tensor b;
  /// To be copied to the contraction's `out` afterwards, which is free if they are the same.
  Tensor out;
};

/// Tensors stay where they are if one stride for each range describes them, and are packed if not.
/// `contraction.out` has elements and overlaps neither operand.
LoweredProduct lower(const Contraction& contraction);

}  // namespace gradsum
