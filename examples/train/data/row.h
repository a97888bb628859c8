#pragma once

#include <cstdint>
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
};

/// The cells of a row of any format but libsvm. Throws Error if their number is wrong.
Cells split_row(const Row& row, Format format, Splitter& splitter);

/// The label of a row whose file has labels.
std::string_view label_text(const Row& row, Format format, Splitter& splitter);

}  // namespace gradsum::train
