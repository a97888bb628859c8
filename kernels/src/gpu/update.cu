#include <gpu_launch.h>

#include <cmath>
#include <variant>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

#define GRADSUM_ELEMENT_RULE GRADSUM_HD
#include "kernels/src/element_rules-inl.h"
#undef GRADSUM_ELEMENT_RULE

struct FloatOps {
  GRADSUM_HD float constant(float value) const { return value; }
  GRADSUM_HD float sqrt(float x) const { return std::sqrt(x); }
  GRADSUM_HD bool all_finite(float x) const { return nan_unless_finite(*this, x) == 0; }
  GRADSUM_HD float abs(float x) const { return std::abs(x); }
  GRADSUM_HD float copy_sign(float magnitude, float sign) const {
    return std::copysign(magnitude, sign);
  }
  GRADSUM_HD float if_zero(float x, float then, float otherwise) const {
    return x == 0 ? then : otherwise;
  }
  GRADSUM_HD float if_above(float x, float y, float then, float otherwise) const {
    return x > y ? then : otherwise;
  }
};

struct Target {
  GRADSUM_HD float* row(std::int64_t index) const { return table + ids[index] * stride; }

  float* table;
  std::int64_t stride;
  const std::int64_t* ids;
  const float* gradients;
  std::int64_t width;
  float* overflow;
};

/// A thread for each value.
template <class Step>
struct Update {
  static constexpr bool by_row = false;

  GRADSUM_HD void operator()(std::int64_t index) const {
    const std::int64_t width = target.width;
    float* value = target.row(index / width) + index % width;
    Element<float> element = {value[0], 0, 0};
    if constexpr (Step::planes > 0) element.plane0 = value[width];
    if constexpr (Step::planes > 1) element.plane1 = value[2 * width];
    float overflow = 0;
    element = apply_finite(FloatOps(), rule, target.gradients[index], element, overflow);
    if (overflow != 0) *target.overflow = 1;
    value[0] = element.w;
    if constexpr (Step::planes > 0) value[width] = element.plane0;
    if constexpr (Step::planes > 1) value[2 * width] = element.plane1;
  }

  Step rule;
  Target target;
};

/// A thread for each row, whose values share their state.
template <>
struct Update<RowwiseAdagradStep> {
  static constexpr bool by_row = true;

  GRADSUM_HD float gradient(std::int64_t index, std::int64_t column) const {
    return decayed(FloatOps(), rule.adagrad.weight_decay,
                   target.gradients[index * target.width + column], target.row(index)[column]);
  }

  GRADSUM_HD void operator()(std::int64_t index) const {
    float* row = target.row(index);
    float squares = 0;
    for (std::int64_t i = 0; i < target.width; ++i)
      squares += gradient(index, i) * gradient(index, i);
    const float state = row[target.width] + squares / static_cast<float>(target.width);
    float overflow = nan_unless_finite(FloatOps(), state);
    if (overflow == 0) {
      row[target.width] = state;
      const float rate = adagrad_change(FloatOps(), rule.adagrad, 1.0F, state);
      for (std::int64_t i = 0; i < target.width; ++i) {
        row[i] = moved_finite(FloatOps(), row[i], rate * gradient(index, i), overflow);
      }
    }
    if (overflow != 0) *target.overflow = 1;
  }

  RowwiseAdagradStep rule;
  Target target;
};

template <class Step>
void update_with(const Step& rule, const Target& target, const Tensor& gradients) {
  launch(gradients.device(), Update<Step>::by_row ? gradients.shape()[0] : gradients.size(),
         Update<Step>{rule, target});
}

}  // namespace

void update_rows(const StepRule& rule, const Tensor& table, const Tensor& ids,
                 const Tensor& gradients, const Tensor& overflow) {
  if (gradients.size() == 0) return;
  const Target target = {pointer_to<float>(table),      table.shape()[1],
                         pointer_to<std::int64_t>(ids), pointer_to<float>(gradients),
                         gradients.shape()[1],          pointer_to<float>(overflow)};
  std::visit([&](const auto& chosen) { update_with(chosen, target, gradients); }, rule);
}

}  // namespace gradsum::gpu
