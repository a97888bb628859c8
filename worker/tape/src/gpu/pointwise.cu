#include <gpu_launch.h>

#include "worker/tape/src/rules.h"

namespace gradsum::pointwise {

void map_on_gpu(const Rule& rule, const Inputs& inputs, const Tensor& out) {
  with_map(rule, inputs, out, [&](const auto& map) { gpu::launch(out.device(), out.size(), map); });
}

}  // namespace gradsum::pointwise
