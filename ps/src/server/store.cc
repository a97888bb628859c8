#include "ps/src/server/store.h"

#include <cmath>
#include <vector>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"

namespace gradsum::ps {

void require_reply_fits(std::size_t floats, const ShardOptions& options) {
  if (floats > options.reply_bytes_max / sizeof(float)) {
    fail("pull: a server's limit for one reply is {} bytes, and this needs {}",
         options.reply_bytes_max, floats * sizeof(float));
  }
}

void finish_sum(const Change& change, std::span<float> sum,
                const std::function<void(std::span<double>)>& add_terms) {
  const int divisor = change.divisor;
  if (divisor > 1) {
    for (float& value : sum) value /= static_cast<float>(divisor);
  }
  if (cpu::all_finite(sum)) return;
  // Finite elements keep their bits, or they would depend on which rows share their shard.
  std::vector<double> wide(sum.size());
  add_terms(wide);
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (!std::isfinite(sum[i])) sum[i] = static_cast<float>(wide[i] / divisor);
  }
  if (!cpu::all_finite(sum))
    fail("the workers' gradients for {} add up to infinity in float32", change.title);
}

}  // namespace gradsum::ps
