#pragma once

#include <gradsum/ps/table_options.h>
#include <gradsum/worker/checkpoint.h>

#include <type_traits>
#include <variant>

#include "python/src/bindings.h"

// From optimizers and initialisers back to the names and fields of the package's dataclasses.

namespace gradsum::python {

/// `fields` alternate between a name and its value.
template <class... Fields>
nb::tuple make_rule(const char* kind, const Fields&... fields) {
  const nb::tuple flat = nb::make_tuple(fields...);
  const nb::dict named;
  for (std::size_t i = 0; i < flat.size(); i += 2) named[flat[i]] = flat[i + 1];
  return nb::make_tuple(kind, named);
}

inline nb::tuple rule_of(const Sgd& rule) {
  return make_rule("Sgd", "lr", rule.lr, "momentum", rule.momentum, "weight_decay",
                   rule.weight_decay, "nesterov", rule.nesterov);
}

template <class Rule>
requires std::is_same_v<Rule, Adagrad> || std::is_same_v<Rule, RowwiseAdagrad> nb::tuple rule_of(
    const Rule& rule) {
  return make_rule(std::is_same_v<Rule, Adagrad> ? "Adagrad" : "RowwiseAdagrad", "lr", rule.lr,
                   "lr_decay", rule.lr_decay, "weight_decay", rule.weight_decay,
                   "initial_accumulator_value", rule.initial_accumulator_value, "eps", rule.eps);
}

inline nb::tuple rule_of(const Adam& rule) {
  return make_rule("Adam", "lr", rule.lr, "betas", nb::make_tuple(rule.betas[0], rule.betas[1]),
                   "eps", rule.eps, "weight_decay", rule.weight_decay, "decoupled_weight_decay",
                   rule.decoupled_weight_decay);
}

inline nb::tuple rule_of(const Ftrl& rule) {
  return make_rule("Ftrl", "lr", rule.lr, "beta", rule.beta, "l1", rule.l1, "l2", rule.l2,
                   "initial_accumulator_value", rule.initial_accumulator_value);
}

inline nb::tuple rule_of(const Zeros& /*rule*/) { return nb::make_tuple("Zeros", nb::dict()); }

inline nb::tuple rule_of(const Constant& rule) {
  return make_rule("Constant", "value", rule.value);
}

inline nb::tuple rule_of(const Uniform& rule) {
  return make_rule("Uniform", "low", rule.low, "high", rule.high);
}

inline nb::tuple rule_of(const Normal& rule) {
  return make_rule("Normal", "mean", rule.mean, "std", rule.std);
}

/// The options of a table or parameter that a load or set_lr can change.
template <class Options>
nb::tuple settings_of(const Options& options) {
  const auto convert = [](const auto& rule) { return rule_of(rule); };
  return nb::make_tuple(std::visit(convert, options.optimizer), std::visit(convert, options.init),
                        options.seed);
}

inline nb::tuple to_tuple(const Checkpoint& checkpoint) {
  const nb::bytes path(checkpoint.path.data(), checkpoint.path.size());
  return nb::make_tuple(checkpoint.step, checkpoint.metadata, path, checkpoint.lacks);
}

}  // namespace gradsum::python
