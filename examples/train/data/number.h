#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gradsum::train {

/// A file's decimal mark. The other one, or a space, may separate thousands.
enum class Decimal : std::uint8_t { unknown, point, comma };

std::string_view to_string(Decimal decimal);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The value of a short run of digits, or else -1. Most numbers in training files are such runs,
/// and need no rounding.
constexpr std::int64_t parse_digits(std::string_view text) {
  if (text.empty() || text.size() > 15) return -1;
  std::int64_t value = 0;
  for (const char c : text) {
    if (!is_digit(c)) return -1;
    value = value * 10 + (c - '0');
  }
  return value;
}

/// Whether `text` is an integer of more digits than a double is sure to keep.
bool is_long_integer(std::string_view text);

/// The finite number that is all of `text`, as a program writes it.
std::optional<double> parse_number(std::string_view text);

/// The same as people and spreadsheets write it: with either mark, with thousands separated, and
/// negative by a typographic or trailing minus or by brackets. `decimal` only settles a number that
/// is_ambiguous(), and counts as a point if unknown.
std::optional<double> parse_cell(std::string_view text, Decimal decimal = Decimal::unknown);

/// Whether `text` is one number under each mark, as 1.382 and 1,382 are.
bool is_ambiguous(std::string_view text);

/// The only mark under which `text` is a number, if there is one.
Decimal decimal_shown(std::string_view text);

/// A quick test that nearly all other text fails: a separator's last byte is below '0' or not
/// ASCII.
constexpr bool may_be_grouped(std::string_view text) {
  return text.size() >= 5 && static_cast<signed char>(text[text.size() - 4]) < '0';
}

/// The whole number that `text` is if its marks or spaces separate thousands.
std::optional<double> parse_grouped(std::string_view text);

}  // namespace gradsum::train
