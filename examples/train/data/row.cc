#include "examples/train/data/row.h"

#include <fmt/format.h>

namespace gradsum::train {

void Row::require_unambiguous(std::string_view cell) const {
  if (is_ambiguous(cell)) {
    fail(fmt::format("{} could be {} or {}; give --decimal point or --decimal comma", quote(cell),
                     parse_cell(cell, Decimal::point).value(),
                     parse_cell(cell, Decimal::comma).value()));
  }
}

Cells split_row(const Row& row, Format format, Splitter& splitter) {
  const Layout& layout = *row.layout;
  Cells cells = splitter.split(row.text, layout.syntax.separator);
  const bool open_ended = format == Format::ratings;
  while (cells.size() > layout.cell_count && (open_ended || cells.back().empty())) {
    cells = cells.first(cells.size() - 1);
  }
  if (cells.size() != layout.cell_count) {
    const std::string& separator = layout.syntax.separator;
    row.fail(fmt::format("expected {}{} fields separated by {}, found {}",
                         open_ended ? "at least " : "", layout.cell_count,
                         separator == "\t" ? "tabs" : quote(separator), cells.size()));
  }
  return cells;
}

std::string_view label_text(const Row& row, Format format, Splitter& splitter) {
  if (format != Format::libsvm) {
    return split_row(row, format, splitter)[row.layout->label_cell.value()];
  }
  std::string_view text = row.text.substr(0, row.text.find('#'));
  const std::string_view label = take_word(text);
  if (label.find(':') != std::string_view::npos) {
    row.fail(fmt::format("expected a label, found {}", quote(label)));
  }
  if (label.find(',') != std::string_view::npos) {
    row.fail(fmt::format("expected one label, found {}; several labels in a row are not supported",
                         quote(label)));
  }
  return label;
}

}  // namespace gradsum::train
