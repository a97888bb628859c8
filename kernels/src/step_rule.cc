#include "kernels/src/step_rule.h"

#include <cmath>

namespace gradsum {
namespace {

float narrow(double value) { return static_cast<float>(value); }

template <class AnyAdagrad>
AdagradStep adagrad_step(const AnyAdagrad& adagrad, double t) {
  return {narrow(adagrad.lr / (1 + (t - 1) * adagrad.lr_decay)), narrow(adagrad.weight_decay),
          narrow(adagrad.eps)};
}

StepRule rule_of(const Sgd& sgd, double /*t*/) {
  if (sgd.momentum == 0) return SgdStep{narrow(sgd.lr), narrow(sgd.weight_decay)};
  return MomentumStep{narrow(sgd.lr), narrow(sgd.weight_decay), narrow(sgd.momentum), sgd.nesterov};
}

StepRule rule_of(const Adagrad& adagrad, double t) { return adagrad_step(adagrad, t); }

StepRule rule_of(const RowwiseAdagrad& adagrad, double t) {
  return RowwiseAdagradStep{adagrad_step(adagrad, t)};
}

StepRule rule_of(const Adam& adam, double t) {
  const auto [mean_beta, square_beta] = adam.betas;
  const double correction = std::sqrt(1 - std::pow(square_beta, t)) / (1 - std::pow(mean_beta, t));
  const double decoupled = adam.decoupled_weight_decay ? adam.weight_decay : 0;
  return AdamStep{narrow(adam.lr * correction),
                  narrow(adam.weight_decay - decoupled),
                  narrow(1 - mean_beta),
                  narrow(1 - square_beta),
                  narrow(adam.eps),
                  narrow(1 - adam.lr * decoupled)};
}

StepRule rule_of(const Ftrl& ftrl, double /*t*/) {
  return FtrlStep{narrow(1 / ftrl.lr), narrow(ftrl.beta), narrow(ftrl.l1), narrow(ftrl.l2)};
}

}  // namespace

StepRule rule_at(const Optimizer& optimizer, std::int64_t step) {
  const auto t = static_cast<double>(step);
  return std::visit([t](const auto& settings) { return rule_of(settings, t); }, optimizer);
}

}  // namespace gradsum
