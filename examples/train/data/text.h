#pragma once

#include <string>
#include <string_view>

namespace gradsum::train {

constexpr bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

constexpr std::string_view no_break_space = "\u00a0";

/// Without spaces at either end, non-breaking ones included.
constexpr std::string_view trim(std::string_view text) {
  // Printable ASCII at both ends is the usual case.
  if (text.empty() || (static_cast<signed char>(text.front()) > ' ' &&
                       static_cast<signed char>(text.back()) > ' ')) {
    return text;
  }
  while (!text.empty() && (is_space(text.front()) || text.starts_with(no_break_space))) {
    text.remove_prefix(is_space(text.front()) ? 1 : no_break_space.size());
  }
  while (!text.empty() && (is_space(text.back()) || text.ends_with(no_break_space))) {
    text.remove_suffix(is_space(text.back()) ? 1 : no_break_space.size());
  }
  return text;
}

/// Removes and returns the first run of non-space characters; empty when there is none.
constexpr std::string_view take_word(std::string_view& text) {
  std::size_t begin = 0;
  while (begin < text.size() && is_space(text[begin])) ++begin;
  std::size_t end = begin;
  while (end < text.size() && !is_space(text[end])) ++end;
  const std::string_view word = text.substr(begin, end - begin);
  text.remove_prefix(end);
  return word;
}

/// Both know ASCII letters only.
std::string lower_case(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// Whether `text` is empty, or a usual marker such as "?" or "NA".
bool is_missing(std::string_view text);

/// `text` as one word of a shell command.
std::string for_shell(std::string_view text);

/// `text` for a message: in quotes, shortened, and without control characters.
std::string quote(std::string_view text);

}  // namespace gradsum::train
