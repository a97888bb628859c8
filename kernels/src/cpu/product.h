#pragma once

#include <gradsum/core/thread_pool.h>

#include "kernels/src/matrix_product.h"

namespace gradsum::cpu {

/// Through oneDNN where that can read the operands in place, and otherwise in gradsum's own loops,
/// whose bits do not depend on `pool`.
void multiply_matrices(const MatrixProduct& product, ThreadPool* pool);

}  // namespace gradsum::cpu
