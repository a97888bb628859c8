#include <cmath>
#include <variant>

#include "core/src/gpu/launch_rows.h"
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
  GRADSUM_HD float gradient(std::int64_t row, std::int64_t column) const {
    return divided(gradients[row * width + column]);
  }
  GRADSUM_HD float divided(float sum) const { return divisor == 1 ? sum : sum / divisor; }

  float* const* rows;
  const float* gradients;
  std::int64_t width;
  float divisor;
  std::int64_t* overflow;
};

/// A thread has `lanes` values of one row.
template <class Step, int lanes>
struct Update {
  GRADSUM_HD void operator()(std::int64_t row, std::int64_t lane) const {
    auto* stored = reinterpret_cast<std::byte*>(target.rows[row]);
    if (stored == nullptr) return;
    const std::int64_t width = target.width;
    const std::int64_t column = lane * lanes;
    const std::array<float, lanes> gradient = load<float, lanes>(
        reinterpret_cast<const std::byte*>(target.gradients), row * width + column);
    std::array<std::array<float, lanes>, 3> planes{};
    for (int plane = 0; plane <= Step::planes; ++plane)
      planes[plane] = load<float, lanes>(stored, plane * width + column);
    float overflow = 0;
    for (int i = 0; i < lanes; ++i) {
      const Element<float> next =
          apply_finite(FloatOps(), rule, target.divided(gradient[i]),
                       Element<float>{planes[0][i], planes[1][i], planes[2][i]}, overflow);
      planes[0][i] = next.w;
      planes[1][i] = next.plane0;
      planes[2][i] = next.plane1;
    }
    if (overflow != 0) *target.overflow = 1;
    for (int plane = 0; plane <= Step::planes; ++plane)
      store<float, lanes>(stored, plane * width + column, planes[plane]);
  }

  Step rule;
  Target target;
};

template <class Step>
void update_with(const Step& rule, const Target& target, const RowUpdate& update) {
  const Device& device = update.gradients.device();
  const RowCount rows(update.addresses.size(), update.count);
  constexpr int lanes = pack_lanes<float>;
  if (update.aligned && Rows(update.gradients).has_packs(lanes)) {
    launch_rows(device, rows, target.width / lanes, Update<Step, lanes>{rule, target});
  } else {
    launch_rows(device, rows, target.width, Update<Step, 1>{rule, target});
  }
}

/// A row's values share their state, so eight threads add up its squares, one thread updates the
/// state, and then a thread for each value moves it.
void update_with(const RowwiseAdagradStep& rowwise, const Target& target, const RowUpdate& update) {
  constexpr std::int64_t parts = 8;
  const Device& device = update.gradients.device();
  const RowCount rows(update.addresses.size(), update.count);
  const AdagradStep rule = rowwise.adagrad;
  const Tensor scratch = Tensor::empty({rows.most, parts}, DType::float32, device);
  // A row's first part ends up as its rate, or as NaN if the row is to stay.
  auto* squares = pointer_to<float>(scratch);
  launch_rows(device, rows, parts, [=] GRADSUM_KERNEL(std::int64_t row, std::int64_t part) {
    const float* stored = target.rows[row];
    float sum = 0;
    for (std::int64_t i = part; stored != nullptr && i < target.width; i += parts) {
      const float g = decayed(FloatOps(), rule.weight_decay, target.gradient(row, i), stored[i]);
      sum += g * g;
    }
    squares[row * parts + part] = sum;
  });
  launch_rows(device, rows, 1, [=] GRADSUM_KERNEL(std::int64_t row, std::int64_t /*lane*/) {
    float* stored = target.rows[row];
    if (stored == nullptr) return;
    float sum = 0;
    for (std::int64_t part = 0; part < parts; ++part) sum += squares[row * parts + part];
    const float state = stored[target.width] + sum / static_cast<float>(target.width);
    if (FloatOps().all_finite(state)) {
      stored[target.width] = state;
      squares[row * parts] = adagrad_change(FloatOps(), rule, 1.0F, state);
    } else {
      squares[row * parts] = nan_unless_finite(FloatOps(), state);
    }
  });
  launch_rows(device, rows, target.width, [=] GRADSUM_KERNEL(std::int64_t row, std::int64_t i) {
    float* stored = target.rows[row];
    if (stored == nullptr) return;
    const float g = decayed(FloatOps(), rule.weight_decay, target.gradient(row, i), stored[i]);
    float overflow = 0;
    stored[i] = moved_finite(FloatOps(), stored[i], squares[row * parts] * g, overflow);
    if (overflow != 0) *target.overflow = 1;
  });
}

}  // namespace

void update_rows(const StepRule& rule, const RowUpdate& update) {
  if (update.gradients.size() == 0) return;
  const Target target = {pointer_to<float*>(update.addresses), pointer_to<float>(update.gradients),
                         update.gradients.shape()[1], update.divisor,
                         pointer_to<std::int64_t>(update.overflow)};
  std::visit([&](const auto& chosen) { update_with(chosen, target, update); }, rule);
}

Tensor addresses_of(const Tensor& table, const Tensor& ids) {
  Tensor addresses = Tensor::empty(ids.shape(), DType::int64, ids.device());
  auto* out = pointer_to<float*>(addresses);
  auto* first = pointer_to<float>(table);
  const auto* rows = pointer_to<std::int64_t>(ids);
  const std::int64_t stride = table.shape()[1];
  launch(ids.device(), ids.size(),
         [=] GRADSUM_KERNEL(std::int64_t i) { out[i] = first + rows[i] * stride; });
  return addresses;
}

}  // namespace gradsum::gpu
