#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "examples/train/data/layout.h"
#include "examples/train/data/splitter.h"

namespace gradsum::train {

/// The unparsed text of one example, and where it came from.
struct Row {
  std::string_view text;
  const Layout* layout = nullptr;
  std::int64_t line = 0;

  [[noreturn]] void fail(std::string_view cause) const { layout->source.fail(line, cause); }

  /// The number that a cell of this row is. Throws Error if it could be two.
  std::optional<double> number(std::string_view cell) const {
    if (const std::int64_t value = parse_digits(cell); value >= 0)
      return static_cast<double>(value);
    if (cell.empty()) return std::nullopt;
    if (layout->decimal == Decimal::unknown) require_unambiguous(cell);
    return parse_cell(cell, layout->decimal);
  }

 private:
  void require_unambiguous(std::string_view cell) const;
};

/// The cells of a row of any format but libsvm. Throws Error if their number is wrong.
Cells split_row(const Row& row, Format format, Splitter& splitter);

/// What a row says about itself, beside its features.
struct Target {
  /// Empty where the file has no labels.
  std::string_view label{};
  std::optional<std::string_view> weight{};
};

Target target_of(const Row& row, Format format, Splitter& splitter);

}  // namespace gradsum::train
