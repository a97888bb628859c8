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

/// Visits the items of a list that are not empty. Programs write the list in brackets or braces,
/// and its items in quotes, which are dropped.
template <class Visit>
void for_each_item(std::string_view list, char separator, const Visit& visit) {
  const auto strip = [](std::string_view text, std::string_view pairs) {
    for (std::size_t i = 0; i < pairs.size() && text.size() >= 2; i += 2) {
      if (text.front() == pairs[i] && text.back() == pairs[i + 1])
        return text.substr(1, text.size() - 2);
    }
    return text;
  };
  for (list = strip(list, "[]{}"); !list.empty();) {
    const std::size_t end = std::min(list.find(separator), list.size());
    const std::string_view item = strip(trim(list.substr(0, end)), "''\"\"");
    if (!item.empty()) visit(item);
    list.remove_prefix(std::min(end + 1, list.size()));
  }
}

}  // namespace gradsum::train
