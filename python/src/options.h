#pragma once

#include <gradsum/worker/connect.h>
#include <gradsum/worker/run.h>
#include <nanobind/stl/array.h>

#include <string_view>
#include <type_traits>

#include "core/src/fail.h"
#include "python/src/bindings.h"

// From dictionaries of keyword arguments to option structs, so that a value of the wrong type or
// range is an Error that names the option.

namespace gradsum::python {

inline std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

/// 0 stands for the default.
inline ScanOptions scan_options(std::int64_t batch_rows) {
  return {batch_rows > 0 ? std::optional(batch_rows) : std::nullopt};
}

class Keywords {
 public:
  Keywords(std::string operation, nb::dict values)
      : operation_(std::move(operation)), values_(std::move(values)) {}

  template <class T>
  const Keywords& read(const char* name, T& value) const {
    if (!nb::try_cast(values_[name], value)) refuse(name, expected<T>());
    return *this;
  }

  const Keywords& read(const char* name, Optimizer& value) const {
    const Keywords fields = members(name);
    const auto adagrad = [&](auto rule) {
      fields.read("lr", rule.lr).read("lr_decay", rule.lr_decay).read("eps", rule.eps);
      fields.read("weight_decay", rule.weight_decay);
      fields.read("initial_accumulator_value", rule.initial_accumulator_value);
      value = rule;
    };
    if (fields.operation_ == "Sgd") {
      Sgd& rule = value.emplace<Sgd>();
      fields.read("lr", rule.lr).read("momentum", rule.momentum);
      fields.read("weight_decay", rule.weight_decay).read("nesterov", rule.nesterov);
    } else if (fields.operation_ == "Adagrad") {
      adagrad(Adagrad{});
    } else if (fields.operation_ == "RowwiseAdagrad") {
      adagrad(RowwiseAdagrad{});
    } else if (fields.operation_ == "Adam") {
      Adam& rule = value.emplace<Adam>();
      fields.read("lr", rule.lr).read("betas", rule.betas).read("eps", rule.eps);
      fields.read("weight_decay", rule.weight_decay);
      fields.read("decoupled_weight_decay", rule.decoupled_weight_decay);
    } else if (fields.operation_ == "Ftrl") {
      Ftrl& rule = value.emplace<Ftrl>();
      fields.read("lr", rule.lr).read("beta", rule.beta).read("l1", rule.l1).read("l2", rule.l2);
      fields.read("initial_accumulator_value", rule.initial_accumulator_value);
    } else {
      refuse(name, "gradsum's Sgd, Adagrad, RowwiseAdagrad, Adam or Ftrl");
    }
    return *this;
  }

  const Keywords& read(const char* name, Initializer& value) const {
    const Keywords fields = members(name);
    if (fields.operation_ == "Zeros") {
      value = Zeros{};
    } else if (fields.operation_ == "Constant") {
      fields.read("value", value.emplace<Constant>().value);
    } else if (fields.operation_ == "Uniform") {
      Uniform& rule = value.emplace<Uniform>();
      fields.read("low", rule.low).read("high", rule.high);
    } else if (fields.operation_ == "Normal") {
      Normal& rule = value.emplace<Normal>();
      fields.read("mean", rule.mean).read("std", rule.std);
    } else {
      refuse(name, "gradsum's Zeros, Constant, Uniform or Normal");
    }
    return *this;
  }

  const Keywords& read(const char* name, DType& value) const {
    std::string text;
    nb::try_cast(values_[name], text);
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      value = dtype;
      if (text == to_string(dtype)) return *this;
    }
    refuse(name, "'float32', 'bfloat16' or 'float16'");
  }

  /// For bytes, as os.fsencode gives them.
  std::string path(const char* name) const { return to_path(nb::cast<nb::bytes>(values_[name])); }

  /// Whether the option is `second` rather than `first`.
  bool choose(const char* name, const char* first, const char* second) const {
    std::string text;
    if (!nb::try_cast(values_[name], text) || (text != first && text != second)) {
      refuse(name, fmt::format("'{}' or '{}'", first, second));
    }
    return text == second;
  }

 private:
  template <class T>
  static std::string expected() {
    if constexpr (std::is_same_v<T, bool>) {
      return "True or False";
    } else if constexpr (std::is_integral_v<T>) {
      return fmt::format("{} integer of {} bits", std::is_signed_v<T> ? "an" : "an unsigned",
                         8 * sizeof(T));
    } else if constexpr (std::is_floating_point_v<T>) {
      return "a number";
    } else if constexpr (std::is_same_v<T, std::string>) {
      return "a string that UTF-8 can encode";
    } else if constexpr (requires(T value) { value.has_value(); }) {
      return "None or " + expected<typename T::value_type>();
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      return fmt::format("{} numbers", std::tuple_size_v<T>);
    } else {
      return "a list, each item " + expected<typename T::value_type>();
    }
  }

  /// The fields of one of the package's dataclasses, under its name; otherwise none, under no name.
  Keywords members(const char* name) const {
    const nb::object value = values_[name];
    const nb::object kind = nb::getattr(value, "_kind", nb::none());
    if (kind.is_none() || value.is_type()) return {"", nb::dict()};
    return {nb::cast<std::string>(kind), nb::cast<nb::dict>(value.attr("__dict__"))};
  }

  [[noreturn]] void refuse(const char* name, std::string_view wanted) const {
    fail("{}: expected {} to be {}, got {:.200}", operation_, name, wanted,
         nb::repr(values_[name]).c_str());
  }

  std::string operation_;
  nb::dict values_;
};

template <class Options>
Options variable_options(const Keywords& given) {
  Options options;
  given.read("name", options.name).read("seed", options.seed).read("wire", options.wire);
  given.read("optimizer", options.optimizer).read("init", options.init);
  options.reduce = given.choose("reduce", "sum", "mean") ? Reduce::mean : Reduce::sum;
  return options;
}

template <class Options>
Options job_options(const Keywords& given) {
  Options options;
  given.read("consistency", options.consistency).read("threads", options.threads);
  given.read("timeout_ms", options.timeout_ms).read("late_timeout_ms", options.late_timeout_ms);
  given.read("token", options.token).read("shared_memory", options.shared_memory);
  given.read("replicas", options.replicas).read("drop_workers", options.drop_workers);
  options.tls_ca_file = given.path("tls_ca_file");
  options.timeline = given.path("timeline");
  return options;
}

}  // namespace gradsum::python
