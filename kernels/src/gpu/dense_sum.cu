#include <gpu_launch.h>

#include <vector>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

/// More terms than this take several launches, with the sum so far kept unrounded.
constexpr std::size_t terms_max = 32;

/// For each row of the sum, 1 + its place in a sparse term, or 0 if it has none.
struct MarkRows {
  GRADSUM_HD void operator()(std::int64_t index) const {
    places[ids[index]] = static_cast<std::int32_t>(index + 1);
  }

  const std::int64_t* ids;
  std::int32_t* places;
};

struct Source {
  const std::byte* values;
  /// Null for a dense term.
  const std::int32_t* places;
  bool wide;
};

struct Plan {
  std::array<Source, terms_max> sources{};
  std::size_t count = 0;
  std::int64_t width = 0;
  /// -0 changes no bit of what is added to it, but a row that no term has must be +0.
  bool starts_negative = false;
  std::byte* out = nullptr;
  bool out_wide = false;
};

/// T is real. With several lanes, every term is dense and nothing is wide.
template <class T, int lanes>
struct SumTerms {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const std::int64_t at = start + index * lanes;
    std::array<Wide<T>, lanes> sum{};
    for (int lane = 0; plan.starts_negative && lane < lanes; ++lane) sum[lane] = -sum[lane];
    for (std::size_t i = 0; i < plan.count; ++i) {
      const Source& source = plan.sources[i];
      if constexpr (lanes > 1) {
        add_to(sum, load<T, lanes>(source.values, at));
      } else {
        std::int64_t offset = at;
        if (source.places != nullptr) {
          offset = (source.places[at / plan.width] - 1) * plan.width + at % plan.width;
        }
        if (offset < 0) continue;
        add_to(sum, source.wide ? load<Wide<T>, 1>(source.values, offset)
                                : load<T, 1>(source.values, offset));
      }
    }
    if (lanes == 1 && plan.out_wide) {
      store<Wide<T>, 1>(plan.out, at, {sum[0]});
    } else {
      store<T, lanes>(plan.out, at, sum);
    }
  }

  Plan plan;
  std::int64_t start;
};

template <class T>
void run_plan(const Plan& plan, std::int64_t length, const Device& device) {
  bool packs = is_pack_aligned(plan.out) && !plan.out_wide;
  for (std::size_t i = 0; i < plan.count; ++i) {
    const Source& source = plan.sources[i];
    packs = packs && is_pack_aligned(source.values) && source.places == nullptr && !source.wide;
  }
  constexpr int lanes = pack_lanes<T>;
  const std::int64_t packed = packs ? length / lanes * lanes : 0;
  launch(device, packed / lanes, SumTerms<T, lanes>{plan, 0});
  launch(device, length - packed, SumTerms<T, 1>{plan, packed});
}

void sum_few(std::span<const Term> terms, DType dtype, const Tensor& out) {
  const std::int64_t length = out.size() * (is_complex(dtype) ? 2 : 1);
  Plan plan = {.out = out.address(), .out_wide = out.dtype() != dtype};
  std::vector<Tensor> held;
  for (const Term& term : terms) {
    std::int32_t* places = nullptr;
    if (term.ids.defined()) {
      plan.width = length / out.shape()[0];
      held.push_back(Tensor::zeros({out.shape()[0]}, DType::int32, out.device()));
      places = pointer_to<std::int32_t>(held.back());
      launch(out.device(), term.ids.size(), MarkRows{pointer_to<std::int64_t>(term.ids), places});
    } else {
      plan.starts_negative = true;
    }
    plan.sources[plan.count++] = {term.values.address(), places, term.values.dtype() != dtype};
  }
  visit_elements(real_dtype(dtype), [&](auto type) {
    using T = typename decltype(type)::type;
    if constexpr (std::is_arithmetic_v<Wide<T>>) run_plan<T>(plan, length, out.device());
  });
}

}  // namespace

void sum_terms(std::span<const Term> terms, const Tensor& out) {
  if (out.size() == 0) return;
  std::vector<Term> rest(terms.begin(), terms.end());
  Tensor so_far;
  while (rest.size() > terms_max) {
    if (!so_far.defined())
      so_far = Tensor::empty(out.shape(), sum_dtype(out.dtype()), out.device());
    sum_few(std::span(rest).first(terms_max), out.dtype(), so_far);
    rest.erase(rest.begin() + 1, rest.begin() + terms_max);
    rest.front() = {so_far};
  }
  sum_few(rest, out.dtype(), out);
}

}  // namespace gradsum::gpu
