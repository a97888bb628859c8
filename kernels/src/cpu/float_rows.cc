#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/float_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

void add_row_range(const float* values, std::span<const std::uint32_t> targets, std::size_t width,
                   float* out) {
  with_lanes<float, 4>(width, [=](auto d) HWY_ATTR {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (i + rows_ahead < targets.size()) {
        prefetch_row(out + targets[i + rows_ahead] * width, width * sizeof(float));
        prefetch_next(values + (i + rows_ahead) * width, width * sizeof(float));
      }
      move_row<true>(d, values + i * width, width, out + targets[i] * width);
    }
  });
}

/// As integers, the magnitudes of infinity and NaN are above all others.
bool is_finite_run(std::span<const float> values) {
  bool finite = true;
  with_lanes<float, HWY_MAX_BYTES>(values.size(), [&](auto d) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto magnitude = [&](std::size_t at) HWY_ATTR {
      return hn::BitCast(di, load(d, values.data() + at)) & hn::Set(di, 0x7fffffff);
    };
    const std::size_t last = values.size() - hn::Lanes(d);
    auto largest = magnitude(last);
    for (std::size_t at = 0; at < last; at += hn::Lanes(d)) {
      largest = hn::Max(largest, magnitude(at));
    }
    finite = hn::AllTrue(di, largest < hn::Set(di, 0x7f800000));
  });
  return finite;
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(add_row_range);
HWY_EXPORT(is_finite_run);

void add_rows(const float* values, std::span<const std::uint32_t> targets, std::size_t width,
              float* out, ThreadPool* pool) {
  if (width == 0) return;
  const auto add = [&](std::size_t begin, std::size_t end) {
    const auto part = targets.subspan(begin, end - begin);
    HWY_DYNAMIC_DISPATCH(add_row_range)(values + begin * width, part, width, out);
  };
  parallel_for(pool, targets.size(), grain_for(width * sizeof(float)), add);
}

bool all_finite(std::span<const float> values) {
  return values.empty() || HWY_DYNAMIC_DISPATCH(is_finite_run)(values);
}

}  // namespace gradsum::cpu
#endif
