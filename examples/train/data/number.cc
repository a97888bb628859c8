#include "examples/train/data/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "examples/train/data/text.h"

namespace gradsum::train {
namespace {

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

/// Removes the sign, and returns whether it is negative.
bool take_sign(std::string_view& text) {
  if (take_prefix(text, "+")) return false;
  if (take_prefix(text, "-") || take_prefix(text, "\u2212")) return true;
  const bool negative = text.ends_with('-') || (text.ends_with(')') && take_prefix(text, "("));
  if (negative) text.remove_suffix(1);
  return negative;
}

/// Removes one currency sign from either end, or a trailing %, and returns whether there was one.
bool take_unit(std::string_view& text) {
  constexpr std::array<std::string_view, 6> units = {"%",      "$",      "\u20ac",
                                                     "\u00a3", "\u00a5", "\u20b9"};
  for (const std::string_view unit : units) {
    if (text.ends_with(unit)) {
      text.remove_suffix(unit.size());
    } else if (unit == "%" || !take_prefix(text, unit)) {
      continue;
    }
    text = trim(text);
    return true;
  }
  return false;
}

bool take_separator(std::string_view& text, std::string_view mark) {
  const std::array<std::string_view, 7> separators = {mark,     " ", no_break_space, "\u202f",
                                                      "\u2009", "'", "\u2019"};
  return std::ranges::any_of(separators,
                             [&](std::string_view one) { return take_prefix(text, one); });
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

/// The number that `text` is under one mark.
std::optional<double> parse_under(std::string_view text, Decimal decimal) {
  std::array<char, 64> plain{};
  if (text.size() > plain.size()) return std::nullopt;
  const bool comma = decimal == Decimal::comma;
  // The sign may be on either side of the unit: -$5 or $-5.
  const bool had_unit = take_unit(text);
  const bool negative = take_sign(text);
  if (!had_unit) take_unit(text);
  const std::string_view first = take_digits(text);
  char* end = std::ranges::copy(first, plain.data()).out;
  while (take_separator(text, comma ? "." : ",")) {
    const std::string_view group = take_digits(text);
    if (first.empty() || first.size() > 3 || first[0] == '0' || group.size() != 3) {
      return std::nullopt;
    }
    end = std::ranges::copy(group, end).out;
  }
  if (take_prefix(text, comma ? "," : ".")) {
    *end++ = '.';
  } else if (first.empty()) {
    return std::nullopt;
  }
  end = std::ranges::copy(text, end).out;
  const auto size = parse_number({plain.data(), end});
  return size && negative ? -*size : size;
}

/// 192.168.100.200 is more likely an address than a sign of decimal commas.
bool may_be_address(std::string_view text) {
  return std::ranges::count(text, '.') == 3 && text.find(',') == std::string_view::npos;
}

}  // namespace

std::string_view to_string(Decimal decimal) {
  constexpr std::array<std::string_view, 3> names = {"unknown", "point", "comma"};
  return names.at(static_cast<std::size_t>(decimal));
}

bool is_long_integer(std::string_view text) {
  if (text.size() <= 15) return false;
  if (text.ends_with(".0")) text.remove_suffix(2);
  take_sign(text);
  std::size_t digits = take_digits(text).size();
  while (take_separator(text, ",") || take_prefix(text, ".")) {
    if (take_digits(text).size() != 3) return false;
    digits += 3;
  }
  return text.empty() && digits > 15;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (const std::int64_t value = parse_digits(text); value >= 0) return static_cast<double>(value);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<double> parse_cell(std::string_view text, Decimal decimal) {
  const auto plain = parse_number(text);
  if (plain && decimal != Decimal::comma) return plain;
  std::string_view bare = text;
  take_unit(bare);
  if (bare.empty() || !(is_digit(bare.back()) || bare.back() == ')' || bare.back() == '-')) {
    return plain;
  }
  if (const auto value = parse_under(text, decimal)) return value;
  if (plain || may_be_address(text)) return plain;
  return parse_under(text, decimal == Decimal::comma ? Decimal::point : Decimal::comma);
}

bool is_ambiguous(std::string_view text) {
  if (text.size() < 5) return false;
  const auto by_comma = parse_under(text, Decimal::comma);
  return by_comma && parse_under(text, Decimal::point).value_or(*by_comma) != *by_comma;
}

Decimal decimal_shown(std::string_view text) {
  const bool point = parse_under(text, Decimal::point).has_value();
  const bool comma = parse_under(text, Decimal::comma) && !may_be_address(text);
  if (point == comma) return Decimal::unknown;
  return point ? Decimal::point : Decimal::comma;
}

std::optional<double> parse_grouped(std::string_view text) {
  if (!may_be_grouped(text)) return std::nullopt;
  const auto value =
      parse_under(text, text[text.size() - 4] == '.' ? Decimal::comma : Decimal::point);
  if (value && *value == std::floor(*value) && std::abs(*value) < 0x1p53) return value;
  return std::nullopt;
}

}  // namespace gradsum::train
