#include "examples/train/data/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace gradsum::train {
namespace {

char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

/// Most numbers in training files are short runs of digits, which need no rounding.
std::optional<double> parse_digits(std::string_view text) {
  if (text.empty() || text.size() > 15) return std::nullopt;
  std::int64_t value = 0;
  for (const char c : text) {
    if (c < '0' || c > '9') return std::nullopt;
    value = value * 10 + (c - '0');
  }
  return static_cast<double>(value);
}

std::optional<double> parse_plain(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

bool is_grouped(std::string_view text, char group, char mark) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const std::string_view whole = text.substr(0, text.find(mark));
  if (whole.size() < 5 || whole.size() % 4 == 0 || whole.front() == '0') return false;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    if ((whole[i] == group) != ((whole.size() - i) % 4 == 0)) return false;
  }
  return true;
}

std::optional<double> parse_with_comma(std::string_view text, Comma comma) {
  std::array<char, 64> plain{};
  if (text.size() > plain.size()) return std::nullopt;
  char* end = std::copy(text.begin(), text.end(), plain.data());
  if (comma == Comma::grouping && is_grouped(text, ',', '.')) {
    end = std::remove(plain.data(), end, ',');
  } else {
    if (is_grouped(text, '.', ',')) end = std::remove(plain.data(), end, '.');
    std::replace(plain.data(), end, ',', '.');
  }
  return parse_plain({plain.data(), end});
}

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

std::optional<double> parse_number(std::string_view text, Comma comma) {
  if (text.empty()) return std::nullopt;
  if (const auto value = parse_digits(text)) return value;
  if (const auto value = parse_plain(text)) return value;
  if (comma == Comma::invalid || text.find(',') == std::string_view::npos) return std::nullopt;
  return parse_with_comma(text, comma);
}

bool is_missing(std::string_view text) {
  constexpr std::array<std::string_view, 10> markers = {"?",   "-",    ".",    "na",   "n/a",
                                                        "nan", "null", "none", "#n/a", "\\n"};
  return text.empty() || std::any_of(markers.begin(), markers.end(), [&](std::string_view marker) {
           return equal_ignoring_case(text, marker);
         });
}

std::string quote(std::string_view text) {
  constexpr std::size_t shown_bytes_max = 80;
  std::string shown(text.substr(0, shown_bytes_max));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return '"' + shown + (text.size() > shown_bytes_max ? "...\"" : "\"");
}

}  // namespace gradsum::train
