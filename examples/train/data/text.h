#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gradsum::train {

constexpr bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

constexpr std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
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

/// What a comma inside a number means.
enum class Comma : std::uint8_t {
  invalid,
  decimal,
  /// A thousands separator where the digits are grouped by three, otherwise a decimal mark.
  grouping,
};

/// The finite number that is all of `text`.
std::optional<double> parse_number(std::string_view text, Comma comma = Comma::invalid);

/// Whether `text` is empty, or a usual marker such as "?" or "NA".
bool is_missing(std::string_view text);

/// `text` for a message: in quotes, shortened, and without control characters.
std::string quote(std::string_view text);

}  // namespace gradsum::train
