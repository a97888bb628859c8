#include <atomic>
#include <cmath>
#include <variant>

#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/step_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

#define GRADSUM_ELEMENT_RULE HWY_INLINE
#include "kernels/src/element_rules-inl.h"
#undef GRADSUM_ELEMENT_RULE

/// Every operation rounds exactly, so a value's result is the same in any lane of any vector.
template <class D>
struct VectorOps {
  using V = hn::Vec<D>;
  HWY_INLINE V constant(float value) const { return hn::Set(D(), value); }
  HWY_INLINE V sqrt(V x) const { return hn::Sqrt(x); }
  HWY_INLINE bool all_finite(V x) const {
    return hn::AllTrue(D(), hn::Abs(x) < constant(HUGE_VALF));
  }
  HWY_INLINE V abs(V x) const { return hn::Abs(x); }
  HWY_INLINE V copy_sign(V magnitude, V sign) const { return hn::CopySign(magnitude, sign); }
  HWY_INLINE V if_zero(V x, V then, V otherwise) const {
    return hn::IfThenElse(x == hn::Zero(D()), then, otherwise);
  }
  HWY_INLINE V if_above(V x, V y, V then, V otherwise) const {
    return hn::IfThenElse(x > y, then, otherwise);
  }
};

/// A run of values, whose planes of state lie `plane_stride` floats apart.
struct Run {
  float* values;
  float* state;
  std::size_t plane_stride;
  const float* gradients;
  std::size_t length;
  float divisor = 1;
};

template <class D>
HWY_INLINE hn::Vec<D> gradient_at(D d, const Run& run, std::size_t at) {
  const auto gradient = load(d, run.gradients + at);
  return run.divisor == 1 ? gradient : gradient / hn::Set(d, run.divisor);
}

/// `overflow` is as for apply_finite.
template <class D, class Rule>
HWY_INLINE void update_run(D d, const Rule& rule, const Run& run, hn::Vec<D>& overflow) {
  using Lanes = Element<hn::Vec<D>>;
  const auto compute = [&](std::size_t at) HWY_ATTR {
    Lanes old = {load(d, run.values + at), hn::Zero(d), hn::Zero(d)};
    if constexpr (Rule::planes > 0) old.plane0 = load(d, run.state + at);
    if constexpr (Rule::planes > 1) old.plane1 = load(d, run.state + run.plane_stride + at);
    return apply_finite(VectorOps<D>(), rule, gradient_at(d, run, at), old, overflow);
  };
  const auto write = [&](const Lanes& lanes, std::size_t at) HWY_ATTR {
    store(d, lanes.w, run.values + at);
    if constexpr (Rule::planes > 0) store(d, lanes.plane0, run.state + at);
    if constexpr (Rule::planes > 1) store(d, lanes.plane1, run.state + run.plane_stride + at);
  };
  const std::size_t last = run.length - hn::Lanes(d);
  const Lanes tail = compute(last);
  for (std::size_t at = 0; at < last; at += hn::Lanes(d)) write(compute(at), at);
  write(tail, last);
}

template <class D>
HWY_INLINE void update_run(D d, const RowwiseAdagradStep& rowwise, const Run& run,
                           hn::Vec<D>& overflow) {
  const AdagradStep& rule = rowwise.adagrad;
  const VectorOps<D> ops;
  const auto gradient = [&](std::size_t at) HWY_ATTR {
    return decayed(ops, rule.weight_decay, gradient_at(d, run, at), load(d, run.values + at));
  };
  const std::size_t last = run.length - hn::Lanes(d);
  const auto tail = gradient(last);
  auto squares = hn::Zero(d);
  std::size_t covered = 0;
  for (; covered < last; covered += hn::Lanes(d)) {
    const auto g = gradient(covered);
    squares = squares + g * g;
  }
  squares = squares + hn::IfThenZeroElse(hn::FirstN(d, covered - last), tail * tail);
  const float state =
      *run.state + hn::GetLane(hn::SumOfLanes(d, squares)) / static_cast<float>(run.length);
  if (HWY_UNLIKELY(!std::isfinite(state))) {
    overflow = nan_unless_finite(ops, ops.constant(state));
    return;
  }
  *run.state = state;

  const auto rate = adagrad_change(ops, rule, ops.constant(1), ops.constant(state));
  const auto moved = [&](std::size_t at, hn::Vec<D> g) HWY_ATTR {
    return moved_finite(ops, load(d, run.values + at), rate * g, overflow);
  };
  const auto tail_values = moved(last, tail);
  for (std::size_t at = 0; at < last; at += hn::Lanes(d)) {
    store(d, moved(at, gradient(at)), run.values + at);
  }
  store(d, tail_values, run.values + last);
}

// The rule is taken by value below, so that stores cannot alias it and it stays in registers.

template <class Rule>
bool update_each(Rule rule, std::span<float* const> rows, GradientRows gradients,
                 std::size_t width) {
  std::size_t row_bytes = (width + 1) * sizeof(float);
  if constexpr (requires { Rule::planes; }) row_bytes = (1 + Rule::planes) * width * sizeof(float);
  bool finite = true;
  with_lanes<float, 4>(width, [=, &finite](auto d) HWY_ATTR {
    auto overflow = hn::Zero(d);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      // A prefetch that misses the TLB holds up all behind it, and one row's work fills most of the
      // processor's window. Side by side, their page walks overlap.
      if (i % rows_ahead == 0) {
        const std::size_t end = HWY_MIN(i + 2 * rows_ahead, rows.size());
        for (std::size_t j = i + rows_ahead; j < end; ++j) __builtin_prefetch(rows[j]);
      }
      if (i + rows_ahead < rows.size()) {
        prefetch_row(rows[i + rows_ahead], row_bytes);
        const float* coming = gradients.row(i + rows_ahead, width);
        gradients.addresses != nullptr ? prefetch_row(coming, width * sizeof(float))
                                       : prefetch_next(coming, width * sizeof(float));
      }
      update_run(
          d, rule,
          {rows[i], rows[i] + width, width, gradients.row(i, width), width, gradients.divisor},
          overflow);
    }
    finite = hn::AllTrue(d, overflow == hn::Zero(d));
  });
  return finite;
}

template <class Rule>
bool update_long(Rule rule, Run run) {
  bool finite = true;
  with_lanes<float, HWY_MAX_BYTES>(run.length, [=, &finite](auto d) HWY_ATTR {
    auto overflow = hn::Zero(d);
    update_run(d, rule, run, overflow);
    finite = hn::AllTrue(d, overflow == hn::Zero(d));
  });
  return finite;
}

bool update_row_range(const StepRule& rule, std::span<float* const> rows, GradientRows gradients,
                      std::size_t width) {
  return std::visit([&](const auto& chosen) { return update_each(chosen, rows, gradients, width); },
                    rule);
}

bool update_dense_range(const StepRule& rule, std::span<float> values, float* state,
                        std::size_t plane_stride, const float* gradients) {
  const Run run = {values.data(), state, plane_stride, gradients, values.size()};
  return std::visit(
      [&]<class Rule>(const Rule& chosen) {
        if constexpr (requires { Rule::planes; }) return update_long(chosen, run);
        return true;
      },
      rule);
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {
namespace {

HWY_EXPORT(update_row_range);
HWY_EXPORT(update_dense_range);

/// A gradient, a value and about one float of state.
constexpr std::size_t bytes_per_value = 3 * sizeof(float);

}  // namespace

bool update_rows(const Optimizer& optimizer, std::int64_t step, std::span<float* const> rows,
                 GradientRows gradients, std::size_t width, ThreadPool* pool) {
  if (width == 0) return true;
  const StepRule rule = rule_at(optimizer, step);
  std::atomic<bool> finite = true;
  const auto update = [&](std::size_t begin, std::size_t end) {
    const auto part = rows.subspan(begin, end - begin);
    if (!HWY_DYNAMIC_DISPATCH(update_row_range)(rule, part, gradients.from(begin, width), width)) {
      finite = false;
    }
  };
  parallel_for(pool, rows.size(), grain_for(width * bytes_per_value), update);
  return finite;
}

bool update_dense(const Optimizer& optimizer, std::int64_t step, std::span<float> values,
                  float* state, const float* gradients, ThreadPool* pool) {
  if (std::holds_alternative<RowwiseAdagrad>(optimizer)) {
    fail("update: expected an optimizer for dense values, got RowwiseAdagrad");
  }
  const StepRule rule = rule_at(optimizer, step);
  std::atomic<bool> finite = true;
  const auto update = [&](std::size_t begin, std::size_t end) {
    const auto part = values.subspan(begin, end - begin);
    float* first = std::holds_alternative<SgdStep>(rule) ? nullptr : state + begin;
    if (!HWY_DYNAMIC_DISPATCH(update_dense_range)(rule, part, first, values.size(),
                                                  gradients + begin)) {
      finite = false;
    }
  };
  parallel_for(pool, values.size(), grain_for(bytes_per_value), update);
  return finite;
}

}  // namespace gradsum::cpu
#endif
