#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>

#include "examples/train/data/number.h"
#include "examples/train/data/random.h"
#include "examples/train/data/text.h"

namespace gradsum::train {

[[gnu::noinline]] inline std::uint64_t hash_grouped(std::uint64_t key, std::string_view cell) {
  const auto number = parse_grouped(cell);
  return number ? hash_text(key, fmt::format("{:.0f}", *number)) : hash_text(key, cell);
}

/// The hash of a category, whatever a spreadsheet or a data frame did to it: they write 7 as 7.0
/// where its column has a gap, 1046 as 1,046, and true as TRUE.
[[gnu::flatten]] inline std::uint64_t hash_category(std::uint64_t key, std::string_view cell) {
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  if (may_be_grouped(cell)) return hash_grouped(key, cell);
  if (cell == "True" || cell == "TRUE") cell = "true";
  if (cell == "False" || cell == "FALSE") cell = "false";
  return hash_text(key, cell);
}

/// What may separate the items of a list, the likeliest first.
constexpr std::string_view list_signs = "|;, ";

/// The length of the item in quotes that `list` starts with, quotes included, or 0.
inline std::size_t quoted_length(std::string_view list) {
  if (!list.starts_with('"') && !list.starts_with('\'')) return 0;
  for (std::size_t end = 1; end < list.size(); ++end) {
    const char next = end + 1 < list.size() ? list[end + 1] : ' ';
    if (list[end] == list[0] && (is_space(next) || list_signs.find(next) != std::string_view::npos))
      return end + 1;
  }
  return 0;
}

/// Visits the items of a list that are not empty. It is split at the first of `separators` that it
/// has. Programs write the list in brackets or braces, and its items in quotes, which are dropped.
template <class Visit>
void for_each_item(std::string_view list, std::string_view separators, const Visit& visit) {
  if ((list.starts_with('[') && list.ends_with(']')) ||
      (list.starts_with('{') && list.ends_with('}'))) {
    list = list.substr(1, list.size() - 2);
  }
  while (separators.size() > 1 && list.find(separators.front()) == std::string_view::npos)
    separators.remove_prefix(1);
  while (!(list = trim(list)).empty()) {
    const std::size_t quoted = quoted_length(list);
    const std::size_t end =
        quoted > 0 ? quoted : std::min(list.find(separators.front()), list.size());
    const std::string_view item = quoted > 0 ? list.substr(1, end - 2) : trim(list.substr(0, end));
    if (!item.empty()) visit(item);
    list.remove_prefix(std::min(end + 1, list.size()));
  }
}

/// A file with decimal commas writes 7.0 as 7,0.
inline std::string_view without_zero_decimal(std::string_view cell, Decimal decimal) {
  if (decimal == Decimal::comma && cell.ends_with(",0")) cell.remove_suffix(2);
  return cell;
}

}  // namespace gradsum::train
