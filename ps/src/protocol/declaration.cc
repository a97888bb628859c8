#include "ps/src/protocol/declaration.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/src/fail.h"
#include "core/src/overloaded.h"
#include "kernels/src/update_rule.h"

namespace gradsum::ps {
namespace {

constexpr std::int64_t dim_max = 65'536;
constexpr std::int64_t height_max = std::int64_t{1} << 40;
constexpr std::int64_t parameter_elements_max = std::int64_t{1} << 36;

std::string describe_init(const Initializer& init) {
  return std::visit(
      Overloaded{
          [](const Zeros&) { return std::string("Zeros"); },
          [](const Constant& c) { return fmt::format("Constant(value={})", c.value); },
          [](const Uniform& u) { return fmt::format("Uniform(low={}, high={})", u.low, u.high); },
          [](const Normal& n) { return fmt::format("Normal(mean={}, std={})", n.mean, n.std); }},
      init);
}

bool fits_float(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

void validate(const Initializer& init, const std::string& title) {
  const bool valid = std::visit(
      Overloaded{
          [](const Zeros&) { return true; }, [](const Constant& c) { return fits_float(c.value); },
          [](const Uniform& u) {
            return fits_float(u.low) && fits_float(u.high) && u.low <= u.high;
          },
          // No draw lies 7 deviations out.
          [](const Normal& n) { return n.std >= 0 && fits_float(std::abs(n.mean) + 7 * n.std); }},
      init);
  if (!valid) {
    fail("{}: expected an init with finite float32 values, low <= high and std >= 0, got {}", title,
         describe_init(init));
  }
}

void validate_own(const TableOptions& table, const std::string& title) {
  const auto require_range = [&](const char* name, std::int64_t value, int low, std::int64_t high) {
    if (value >= low && value <= high) return;
    fail("{}: expected {} from {} to {}, got {}", title, name, low, high, value);
  };
  require_range("a dim", table.dim, 1, dim_max);
  if (table.rows && (*table.rows < 0 || *table.rows > height_max)) {
    fail("{}: expected 0 to 2^40 rows, got {}; leave rows out for a table that takes any id", title,
         *table.rows);
  }
  require_range("a min_count", table.min_count, 1, UINT16_MAX);
  require_range("evict_after_steps", table.evict_after_steps.value_or(1), 1, INT32_MAX);
  require_range("cache_rows", table.cache_rows, 0, INT32_MAX);
  if (table.storage != DType::float32 && table.storage != DType::bfloat16) {
    fail("{}: expected a storage of float32 or bfloat16, got {}", title, to_string(table.storage));
  }
}

void validate_own(const ParameterOptions& parameter, const std::string& title) {
  if (parameter.shape.elements() > parameter_elements_max) {
    fail("{}: expected at most 2^36 elements, got shape {}", title, to_string(parameter.shape));
  }
  if (std::holds_alternative<RowwiseAdagrad>(parameter.optimizer)) {
    fail("{}: RowwiseAdagrad is for tables; use Adagrad", title);
  }
}

std::string describe_dtype(const char* option, DType dtype) {
  return dtype == DType::float32 ? "" : fmt::format(", {}={}", option, to_string(dtype));
}

/// `shared` describes the options that parameters have too. The rarer ones are left out at their
/// defaults.
std::string describe_own(const TableOptions& table, const std::string& shared) {
  std::string text = fmt::format("dim={}, rows={}, {}", table.dim,
                                 table.rows ? std::to_string(*table.rows) : "any", shared);
  if (table.min_count != 1) text += fmt::format(", min_count={}", table.min_count);
  if (table.evict_after_steps) {
    text += fmt::format(", evict_after_steps={}", *table.evict_after_steps);
  }
  if (table.cache_rows != 0) text += fmt::format(", cache_rows={}", table.cache_rows);
  return text + describe_dtype("wire", table.wire) + describe_dtype("storage", table.storage);
}

std::string describe_own(const ParameterOptions& parameter, const std::string& shared) {
  return fmt::format("shape={}{}, {}{}", to_string(parameter.shape),
                     parameter.replicated ? ", replicated" : "", shared,
                     describe_dtype("wire", parameter.wire));
}

}  // namespace

const std::string& name_of(const Declaration& declaration) {
  return std::visit([](const auto& options) -> const std::string& { return options.name; },
                    declaration);
}

const Optimizer& optimizer_of(const Declaration& declaration) {
  return std::visit([](const auto& options) -> const Optimizer& { return options.optimizer; },
                    declaration);
}

Optimizer& optimizer_of(Declaration& declaration) {
  return std::visit([](auto& options) -> Optimizer& { return options.optimizer; }, declaration);
}

Reduce reduce_of(const Declaration& declaration) {
  return std::visit([](const auto& options) { return options.reduce; }, declaration);
}

DType wire_of(const Declaration& declaration) {
  return std::visit([](const auto& options) { return options.wire; }, declaration);
}

bool is_replicated(const Declaration& declaration) {
  const auto* parameter = std::get_if<ParameterOptions>(&declaration);
  return parameter != nullptr && parameter->replicated;
}

bool is_cached(const Declaration& declaration) {
  const auto* table = std::get_if<TableOptions>(&declaration);
  return table != nullptr && table->cache_rows > 0;
}

std::string title_of(const Declaration& declaration) {
  const bool is_table = std::holds_alternative<TableOptions>(declaration);
  return fmt::format("{} {:?}", is_table ? "table" : "parameter",
                     name_of(declaration).substr(0, name_bytes_max + 1));
}

std::string describe(const Declaration& declaration) {
  return std::visit(
      [&](const auto& options) {
        const std::string shared =
            fmt::format("optimizer={}, init={}, reduce={}, seed={}", to_string(options.optimizer),
                        describe_init(options.init), to_string(options.reduce), options.seed);
        return fmt::format("{} ({})", title_of(declaration), describe_own(options, shared));
      },
      declaration);
}

std::string overflow_in(const Declaration& declaration) {
  return fmt::format(
      "the update of {} by {} would make a value or its state overflow float32; lower the rate or "
      "clip the gradients",
      title_of(declaration), to_string(optimizer_of(declaration)));
}

void require_utf8(std::string_view text, const std::string& what) {
  try {
    nlohmann::json(text).dump();
  } catch (const nlohmann::json::exception&) {
    fail("{} is not UTF-8 text", what);
  }
}

void validate(const Declaration& declaration) {
  const std::string title = title_of(declaration);
  std::visit(
      [&](const auto& options) {
        if (options.name.empty() || options.name.size() > name_bytes_max) {
          fail("{}: expected a name of 1 to {} bytes", title, name_bytes_max);
        }
        validate_own(options, title);
        gradsum::validate(options.optimizer, title);
        validate(options.init, title);
        if (const DType wire = options.wire;
            wire != DType::float32 && wire != DType::bfloat16 && wire != DType::float16) {
          fail("{}: expected a wire of float32, bfloat16 or float16, got {}", title,
               to_string(wire));
        }
      },
      declaration);
}

double lr_of(const Optimizer& optimizer) {
  return std::visit([](const auto& rule) { return rule.lr; }, optimizer);
}

Optimizer with_lr(Optimizer optimizer, double lr, std::string_view operation) {
  std::visit([&](auto& rule) { rule.lr = lr; }, optimizer);
  gradsum::validate(optimizer, operation);
  return optimizer;
}

}  // namespace gradsum::ps
