#include "core/src/fail.h"
#include "kernels/src/cpu/onednn.h"

namespace gradsum::cpu {

bool onednn_takes(const MatrixProduct& /*product*/) { return false; }

void onednn_multiply(const MatrixProduct& /*product*/) {
  fail("dot: expected a build with oneDNN, got one with GRADSUM_WITH_DNNL=OFF");
}

}  // namespace gradsum::cpu
