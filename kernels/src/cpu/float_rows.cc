#include <atomic>
#include <bit>
#include <cmath>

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

/// As integers, magnitudes keep their order, and those of infinity and NaN are above all others.
template <class D>
HWY_INLINE auto magnitude_bits(D /*d*/, hn::Vec<D> values) {
  const hn::RebindToSigned<D> di;
  return hn::BitCast(di, values) & hn::Set(di, 0x7fffffff);
}

bool add_pair_range(std::span<const RowAddition> additions, std::size_t width) {
  bool finite = true;
  with_lanes<float, 4>(width, [=, &finite](auto d) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const std::size_t last = width - hn::Lanes(d);
    auto largest = hn::Zero(di);
    for (std::size_t i = 0; i < additions.size(); ++i) {
      const RowAddition& ahead = additions[HWY_MIN(i + 2 * rows_ahead, additions.size() - 1)];
      prefetch_row(ahead.first, width * sizeof(float));
      prefetch_row(ahead.second, width * sizeof(float));
      const auto [first, second, out] = additions[i];
      const auto tail = load(d, first + last) + load(d, second + last);
      largest = hn::Max(largest, magnitude_bits(d, tail));
      for (std::size_t at = 0; at < last; at += hn::Lanes(d)) {
        const auto sum = load(d, first + at) + load(d, second + at);
        largest = hn::Max(largest, magnitude_bits(d, sum));
        store(d, sum, out + at);
      }
      store(d, tail, out + last);
    }
    finite = hn::AllTrue(di, largest < hn::Set(di, 0x7f800000));
  });
  return finite;
}

void add_total_range(const float* values, std::span<const std::uint32_t> targets, std::size_t fresh,
                     std::size_t width, double* totals) {
  with_lanes<double, 4>(width, [=](auto d) HWY_ATTR {
    const hn::Rebind<float, decltype(d)> df;
    const std::size_t last = width - hn::Lanes(d);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (i + rows_ahead < targets.size())
        prefetch_row(totals + targets[i + rows_ahead] * width, width * sizeof(double));
      double* total = totals + targets[i] * width;
      const auto result = [&](std::size_t at) HWY_ATTR {
        const auto term = hn::PromoteTo(d, load(df, values + i * width + at));
        return targets[i] < fresh ? load(d, total + at) + term : term;
      };
      const auto tail = result(last);
      for (std::size_t at = 0; at < last; at += hn::Lanes(d)) store(d, result(at), total + at);
      store(d, tail, total + last);
    }
  });
}

void round_total_range(const double* totals, const std::uint32_t* places, std::size_t begin,
                       std::size_t end, std::size_t width, float* out) {
  with_lanes<double, 4>(width, [=](auto d) HWY_ATTR {
    const hn::Rebind<float, decltype(d)> df;
    const std::size_t last = width - hn::Lanes(d);
    for (std::size_t i = begin; i < end; ++i) {
      float* row = out + (places != nullptr ? places[i] : i) * width;
      const auto round = [&](std::size_t at) HWY_ATTR {
        store(df, hn::DemoteTo(df, load(d, totals + i * width + at)), row + at);
      };
      for (std::size_t at = 0; at < last; at += hn::Lanes(d)) round(at);
      round(last);
    }
  });
}

float largest_in_run(std::span<const float> values) {
  std::int32_t bits = 0;
  with_lanes<float, HWY_MAX_BYTES>(values.size(), [&](auto d) HWY_ATTR {
    const std::size_t last = values.size() - hn::Lanes(d);
    auto largest = magnitude_bits(d, load(d, values.data() + last));
    for (std::size_t at = 0; at < last; at += hn::Lanes(d)) {
      largest = hn::Max(largest, magnitude_bits(d, load(d, values.data() + at)));
    }
    bits = hn::GetLane(hn::MaxOfLanes(hn::RebindToSigned<decltype(d)>(), largest));
  });
  return std::bit_cast<float>(bits);
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(add_row_range);
HWY_EXPORT(add_pair_range);
HWY_EXPORT(add_total_range);
HWY_EXPORT(round_total_range);
HWY_EXPORT(largest_in_run);

void add_rows(const float* values, std::span<const std::uint32_t> targets, std::size_t width,
              float* out, ThreadPool* pool) {
  if (width == 0) return;
  const auto add = [&](std::size_t begin, std::size_t end) {
    const auto part = targets.subspan(begin, end - begin);
    HWY_DYNAMIC_DISPATCH(add_row_range)(values + begin * width, part, width, out);
  };
  parallel_for(pool, targets.size(), grain_for(width * sizeof(float)), add);
}

bool add_pairs(std::span<const RowAddition> additions, std::size_t width, ThreadPool* pool) {
  if (width == 0) return true;
  std::atomic<bool> finite = true;
  const auto add = [&](std::size_t begin, std::size_t end) {
    if (!HWY_DYNAMIC_DISPATCH(add_pair_range)(additions.subspan(begin, end - begin), width))
      finite = false;
  };
  parallel_for(pool, additions.size(), grain_for(2 * width * sizeof(float)), add);
  return finite;
}

void add_to_totals(const float* values, std::span<const std::uint32_t> targets, std::size_t fresh,
                   std::size_t width, double* totals, ThreadPool* pool) {
  if (width == 0) return;
  const auto add = [&](std::size_t begin, std::size_t end) {
    const auto part = targets.subspan(begin, end - begin);
    HWY_DYNAMIC_DISPATCH(add_total_range)(values + begin * width, part, fresh, width, totals);
  };
  parallel_for(pool, targets.size(), grain_for(width * sizeof(double)), add);
}

void round_totals(std::span<const double> totals, std::span<const std::uint32_t> places,
                  std::size_t width, float* out, ThreadPool* pool) {
  if (width == 0) return;
  const std::uint32_t* targets = places.empty() ? nullptr : places.data();
  const auto round = [&](std::size_t begin, std::size_t end) {
    HWY_DYNAMIC_DISPATCH(round_total_range)(totals.data(), targets, begin, end, width, out);
  };
  parallel_for(pool, totals.size() / width, grain_for(width * sizeof(double)), round);
}

float largest_magnitude(std::span<const float> values) {
  return values.empty() ? 0 : HWY_DYNAMIC_DISPATCH(largest_in_run)(values);
}

bool all_finite(std::span<const float> values) { return std::isfinite(largest_magnitude(values)); }

}  // namespace gradsum::cpu
#endif
