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
    row.fail(fmt::format(
        "expected {}{} fields separated by {}, found {}{}", open_ended ? "at least " : "",
        layout.cell_count, separator == "\t" ? "tabs" : quote(separator), cells.size(),
        row.text.find(R"(\")") == std::string_view::npos
            ? ""
            : R"(; a quote in a cell must be written as "" and not as \", which in Spark takes the option escape='"')"));
  }
  return cells;
}

Target target_of(const Row& row, Format format, Splitter& splitter) {
  Target target;
  if (format != Format::libsvm) {
    const Layout& layout = *row.layout;
    const Cells cells = split_row(row, format, splitter);
    if (layout.label_cell) target.label = cells[*layout.label_cell];
    if (layout.weight_cell) target.weight = cells[*layout.weight_cell];
    return target;
  }
  std::string_view text = row.text.substr(0, row.text.find('#'));
  const std::string_view word = take_word(text);
  const std::size_t colon = word.find(':');
  if (colon != word.rfind(':')) row.fail(fmt::format("expected a label, found {}", quote(word)));
  if (colon != std::string_view::npos) target.weight = word.substr(colon + 1);
  const std::string_view label = target.label = word.substr(0, colon);
  if (label.find(',') != std::string_view::npos) {
    row.fail(fmt::format("expected one label, found {}; several labels in a row are not supported",
                         quote(label)));
  }
  return target;
}

}  // namespace gradsum::train
