#pragma once

#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <string>
#include <variant>

namespace gradsum {

inline const char* to_string(Reduce reduce) { return reduce == Reduce::mean ? "mean" : "sum"; }

}  // namespace gradsum

namespace gradsum::ps {

/// Tables and parameters of one job, together.
constexpr std::uint32_t tables_max = 4096;
constexpr std::size_t name_bytes_max = 255;

using Declaration = std::variant<TableOptions, ParameterOptions>;

const std::string& name_of(const Declaration& declaration);

const Optimizer& optimizer_of(const Declaration& declaration);
Optimizer& optimizer_of(Declaration& declaration);
Reduce reduce_of(const Declaration& declaration);
DType wire_of(const Declaration& declaration);
bool is_replicated(const Declaration& declaration);
bool is_cached(const Declaration& declaration);

/// How messages refer to it: `table "items"`.
std::string title_of(const Declaration& declaration);

/// Every option. Two declarations are the same exactly if their descriptions are.
std::string describe(const Declaration& declaration);

/// The reason to give when an update would have left a value or its state infinite or NaN.
std::string overflow_in(const Declaration& declaration);

/// Throws Error, starting with `what`, unless a checkpoint's JSON can hold `text`.
void require_utf8(std::string_view text, const std::string& what);

/// Throws Error naming the first option that is out of range.
void validate(const Declaration& declaration);

double lr_of(const Optimizer& optimizer);

/// `optimizer` with another learning rate. Throws Error, starting with `operation`, if that is out
/// of range.
Optimizer with_lr(Optimizer optimizer, double lr, std::string_view operation);

}  // namespace gradsum::ps
