#include "examples/train/data/notation.h"

#include <algorithm>
#include <vector>

namespace gradsum::train {
namespace {

/// Which spellings occur.
struct Evidence {
  /// Such as 0.5 or 1,234,567, and such as 0,5 or 1.234.567.
  bool point = false;
  bool comma = false;
  /// Such as 1.382, and such as 1,382.
  bool ambiguous_point = false;
  bool ambiguous_comma = false;
  /// Whether a column has both ambiguous numbers and bare digits, so that a wrong reading would
  /// change their order and not only their unit.
  bool mixed = false;
};

std::vector<std::size_t> number_cells(const Layout& layout, Format format) {
  std::vector<std::size_t> cells = layout.feature_cells;
  if (format != Format::csv) cells.resize(format == Format::criteo ? criteo_numbers : 0);
  if (layout.label_cell) cells.push_back(*layout.label_cell);
  if (layout.weight_cell) cells.push_back(*layout.weight_cell);
  return cells;
}

Evidence collect_evidence(const Layout& layout, const std::vector<std::size_t>& columns) {
  constexpr int rows_max = 4096;
  Evidence found;
  std::vector<bool> bare(columns.size());
  std::vector<bool> ambiguous(columns.size());
  RecordReader reader(layout.source, layout.syntax, layout.begin, layout.source.size());
  Splitter splitter;
  for (int row = 0; row < rows_max; ++row) {
    const auto record = reader.next();
    if (!record) break;
    const Cells cells = splitter.split(record->text, layout.syntax.separator);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = columns[i] < cells.size() ? cells[columns[i]] : "";
      if (cell.find_first_of(".,") == std::string_view::npos) {
        bare[i] = bare[i] || parse_cell(cell);
      } else if (is_ambiguous(cell)) {
        ambiguous[i] = true;
        (cell.find('.') == std::string_view::npos ? found.ambiguous_comma : found.ambiguous_point) =
            true;
      } else {
        const Decimal shown = decimal_shown(cell);
        found.point = found.point || shown == Decimal::point;
        found.comma = found.comma || shown == Decimal::comma;
      }
      found.mixed = found.mixed || (bare[i] && ambiguous[i]);
    }
  }
  return found;
}

}  // namespace

Decimal find_decimal(const Layout& layout, Format format, Decimal usual) {
  const Evidence found = collect_evidence(layout, number_cells(layout, format));
  if (found.point != found.comma) return found.point ? Decimal::point : Decimal::comma;
  if (usual != Decimal::unknown) return usual;
  const bool one_mark = !found.point && found.ambiguous_point != found.ambiguous_comma;
  // Criteo's numbers are integers, so a mark in one separates thousands.
  if (one_mark && format == Format::criteo) {
    return found.ambiguous_point ? Decimal::comma : Decimal::point;
  }
  if (layout.syntax.separator == ",") return Decimal::point;
  if (!one_mark || found.mixed) return Decimal::unknown;
  if (found.ambiguous_point) return Decimal::point;
  return layout.syntax.separator == ";" ? Decimal::comma : Decimal::unknown;
}

}  // namespace gradsum::train
