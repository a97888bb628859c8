#include "kernels/src/update_rule.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/step_rule.h"

namespace gradsum {
namespace {

enum class Range : std::uint8_t { non_negative, positive, below_one, flag };

struct Setting {
  std::string_view name;
  double value;
  Range range = Range::non_negative;
};

struct Description {
  std::string_view name;
  std::vector<Setting> settings;
};

template <class AnyAdagrad>
std::vector<Setting> adagrad_settings(const AnyAdagrad& adagrad) {
  return {{"lr", adagrad.lr},
          {"lr_decay", adagrad.lr_decay},
          {"weight_decay", adagrad.weight_decay},
          {"initial_accumulator_value", adagrad.initial_accumulator_value},
          {"eps", adagrad.eps}};
}

struct Describe {
  Description operator()(const Sgd& sgd) const {
    return {"Sgd",
            {{"lr", sgd.lr},
             {"momentum", sgd.momentum},
             {"weight_decay", sgd.weight_decay},
             {"nesterov", sgd.nesterov ? 1.0 : 0.0, Range::flag}}};
  }
  Description operator()(const Adagrad& adagrad) const {
    return {"Adagrad", adagrad_settings(adagrad)};
  }
  Description operator()(const RowwiseAdagrad& adagrad) const {
    return {"RowwiseAdagrad", adagrad_settings(adagrad)};
  }
  Description operator()(const Adam& adam) const {
    Description description = {"Adam",
                               {{"lr", adam.lr},
                                {"betas[0]", adam.betas[0], Range::below_one},
                                {"betas[1]", adam.betas[1], Range::below_one},
                                {"eps", adam.eps},
                                {"weight_decay", adam.weight_decay}}};
    if (adam.decoupled_weight_decay)
      description.settings.push_back({"decoupled_weight_decay", 1, Range::flag});
    return description;
  }
  Description operator()(const Ftrl& ftrl) const {
    return {"Ftrl",
            {{"lr", ftrl.lr, Range::positive},
             {"beta", ftrl.beta},
             {"l1", ftrl.l1},
             {"l2", ftrl.l2},
             {"initial_accumulator_value", ftrl.initial_accumulator_value}}};
  }
};

/// What was expected, or nothing if the setting is in range. The rules run in float32.
std::string_view unmet_expectation(const Setting& setting) {
  using Limits = std::numeric_limits<float>;
  const double value = setting.value;
  if (setting.range == Range::below_one) return value >= 0 && value < 1 ? "" : "in [0, 1)";
  if (setting.range == Range::positive) {
    return value >= Limits::min() && value <= Limits::max() ? "" : "a finite float32 above 0";
  }
  return value >= 0 && value <= Limits::max() ? "" : "a finite float32 of 0 or more";
}

}  // namespace

void validate(const Optimizer& optimizer, std::string_view operation) {
  const Description description = std::visit(Describe{}, optimizer);
  for (const Setting& setting : description.settings) {
    if (const std::string_view expected = unmet_expectation(setting); !expected.empty()) {
      fail("{}: expected {}'s {} to be {}, got {}", operation, description.name, setting.name,
           expected, setting.value);
    }
  }
  const auto* sgd = std::get_if<Sgd>(&optimizer);
  if (sgd != nullptr && sgd->nesterov && sgd->momentum == 0) {
    fail("{}: expected Sgd's momentum to be above 0 with nesterov, got 0", operation);
  }
}

std::string to_string(const Optimizer& optimizer) {
  const Description description = std::visit(Describe{}, optimizer);
  std::string settings;
  for (const auto& [name, value, range] : description.settings) {
    if (!settings.empty()) settings += ", ";
    settings += range == Range::flag ? fmt::format("{}={}", name, value != 0)
                                     : fmt::format("{}={}", name, value);
  }
  return fmt::format("{}({})", description.name, settings);
}

std::size_t state_width(const Optimizer& optimizer, std::size_t width) {
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) {
    return sgd->momentum == 0 ? 0 : MomentumStep::planes * width;
  }
  if (std::holds_alternative<RowwiseAdagrad>(optimizer)) return 1;
  if (std::holds_alternative<Adagrad>(optimizer)) return AdagradStep::planes * width;
  return (std::holds_alternative<Adam>(optimizer) ? AdamStep::planes : FtrlStep::planes) * width;
}

bool have_same_state(const Optimizer& a, const Optimizer& b) {
  return a.index() == b.index() && state_width(a, 1) == state_width(b, 1);
}

float gradient_limit(const Optimizer& optimizer) {
  return std::holds_alternative<Sgd>(optimizer) ? std::numeric_limits<float>::infinity()
                                                : cpu::squarable_max;
}

void initialise_state(const Optimizer& optimizer, std::size_t width, float* state) {
  const std::size_t count = state_width(optimizer, width);
  std::fill_n(state, count, 0.0F);
  std::visit(
      [&](const auto& settings) {
        if constexpr (requires { settings.initial_accumulator_value; }) {
          // The sum of squares is the last plane, or the row's one float.
          const std::size_t squares = std::min(width, count);
          std::fill_n(state + (count - squares), squares,
                      static_cast<float>(settings.initial_accumulator_value));
        }
      },
      optimizer);
}

}  // namespace gradsum
