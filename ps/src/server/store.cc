#include "ps/src/server/store.h"

#include <cmath>
#include <vector>

#include "kernels/src/cpu/rows.h"

namespace gradsum::ps {

void divide_sum(std::span<float> sum, int divisor,
                const std::function<void(std::span<double>)>& add_terms) {
  if (divisor == 1) return;
  for (float& value : sum) value /= static_cast<float>(divisor);
  if (cpu::all_finite(sum)) return;
  // Finite elements keep their bits, or they would depend on which rows share their shard.
  std::vector<double> wide(sum.size());
  add_terms(wide);
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (!std::isfinite(sum[i])) sum[i] = static_cast<float>(wide[i] / divisor);
  }
}

}  // namespace gradsum::ps
