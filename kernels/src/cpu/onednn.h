#pragma once

#include "kernels/src/matrix_product.h"

namespace gradsum::cpu {

/// Whether oneDNN was built in, suits the product, and can read the operands where they are. If so,
/// it can do every tile of the product too.
bool onednn_takes(const MatrixProduct& product);

/// The first matrix of the batch, on the calling thread alone.
void onednn_multiply(const MatrixProduct& product);

}  // namespace gradsum::cpu
