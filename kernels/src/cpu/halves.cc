#include "kernels/src/cpu/halves.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/halves.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
void convert_run(const From* from, std::size_t count, To* to) {
  with_lanes<float, HWY_MAX_BYTES>(count,
                                   [=](auto d) HWY_ATTR { move_row<false>(d, from, count, to); });
}

void round_run(std::span<const float> values, DType half, std::uint16_t* out) {
  if (half == DType::bfloat16) {
    convert_run(values.data(), values.size(), reinterpret_cast<BFloat16*>(out));
  } else {
    convert_run(values.data(), values.size(), reinterpret_cast<Float16*>(out));
  }
}

void widen_run(std::span<const std::uint16_t> words, DType half, float* out) {
  if (half == DType::bfloat16) {
    convert_run(reinterpret_cast<const BFloat16*>(words.data()), words.size(), out);
  } else {
    convert_run(reinterpret_cast<const Float16*>(words.data()), words.size(), out);
  }
}

bool is_run_below(std::span<const float> values, float limit) {
  bool below = true;
  with_lanes<float, HWY_MAX_BYTES>(values.size(), [&](auto d) HWY_ATTR {
    const auto fits = [&](std::size_t at) HWY_ATTR {
      return hn::Abs(load(d, values.data() + at)) < hn::Set(d, limit);
    };
    const std::size_t last = values.size() - hn::Lanes(d);
    auto all = fits(last);
    for (std::size_t at = 0; at < last; at += hn::Lanes(d)) all = hn::And(all, fits(at));
    below = hn::AllTrue(d, all);
  });
  return below;
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(round_run);
HWY_EXPORT(widen_run);
HWY_EXPORT(is_run_below);

void round_to_halves(std::span<const float> values, DType half, std::uint16_t* out) {
  if (!values.empty()) HWY_DYNAMIC_DISPATCH(round_run)(values, half, out);
}

void widen_halves(std::span<const std::uint16_t> words, DType half, float* out) {
  if (!words.empty()) HWY_DYNAMIC_DISPATCH(widen_run)(words, half, out);
}

bool all_below(std::span<const float> values, float limit) {
  return values.empty() || HWY_DYNAMIC_DISPATCH(is_run_below)(values, limit);
}

}  // namespace gradsum::cpu
#endif
