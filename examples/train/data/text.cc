#include "examples/train/data/text.h"

#include <algorithm>
#include <array>

namespace gradsum::train {
namespace {

char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), to_lower);
  return lower;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return to_lower(x) == to_lower(y); });
}

bool is_missing(std::string_view text) {
  constexpr std::array<std::string_view, 10> markers = {"?",   "-",    ".",    "na",   "n/a",
                                                        "nan", "null", "none", "#n/a", "\\n"};
  return text.empty() || std::any_of(markers.begin(), markers.end(), [&](std::string_view marker) {
           return equal_ignoring_case(text, marker);
         });
}

std::string for_shell(std::string_view text) {
  const bool plain =
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_./-") == std::string_view::npos;
  if (plain && !text.empty()) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

std::string quote(std::string_view text) {
  constexpr std::size_t shown_bytes_max = 80;
  std::string shown(text.substr(0, shown_bytes_max));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return '"' + shown + (text.size() > shown_bytes_max ? "...\"" : "\"");
}

}  // namespace gradsum::train
