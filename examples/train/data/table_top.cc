#include "examples/train/data/table_top.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace gradsum::train {
namespace {

bool is_number(const std::string& cell) { return parse_cell(cell).has_value(); }

bool starts_with_letter(std::string_view text) {
  return !text.empty() && (static_cast<unsigned char>(text.front()) >= 'A') && !is_missing(text);
}

/// The number of cells, less the empty ones at the end.
std::size_t filled_cells(const Head::Row& row) {
  std::size_t count = row.cells.size();
  while (count > 0 && row.cells[count - 1].empty()) --count;
  return count;
}

Names names_of(const Head::Row& row) {
  Names names;
  std::map<std::string, int> uses;
  for (const std::string& cell : row.cells) {
    const std::string name = lower_case(cell);
    const int earlier = uses[name]++;
    names.push_back(earlier == 0 ? name : fmt::format("{}.{}", name, earlier));
  }
  names.resize(filled_cells(row));
  return names;
}

/// Whether most of its cells come again in the rows below it, as categories do and names do not.
bool recurs_below(const Head::Row& row, const Head& head) {
  std::size_t recurring = 0;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    recurring +=
        std::any_of(&row + 1, head.rows.data() + head.rows.size(), [&](const Head::Row& other) {
          return i < other.cells.size() && !row.cells[i].empty() &&
                 other.cells[i] == row.cells[i] && other.cells != row.cells;
        });
  }
  return 2 * recurring > filled_cells(row);
}

/// A spreadsheet's errors, such as #DIV/0!, start like comments but stand for data.
bool starts_comment(std::string_view cell) {
  return cell.starts_with('#') && !cell.ends_with('!') && cell != "#NAME?" && cell != "#N/A";
}

std::size_t count_words(std::string_view text) {
  std::size_t count = 0;
  for (auto word = take_word(text); !word.empty(); word = take_word(text))
    count += starts_with_letter(word) && !parse_cell(word);
  return count;
}

/// Whether a row above the data is a title, prose or a header. One that may be malformed data is
/// not, so that it is reported and not passed over.
bool is_text_row(const Head::Row& row, const Head& head, const std::vector<bool>& numeric) {
  const Names& cells = row.cells;
  if (starts_comment(cells.front())) return true;
  const std::size_t words = count_words(fmt::to_string(fmt::join(cells, head.syntax.separator)));
  const bool has_number = std::ranges::any_of(cells, is_number);
  if (cells.size() != numeric.size() && (words >= 3 || (cells.size() == 1 && !has_number)))
    return true;
  std::size_t misplaced_words = 0;
  bool lacks_number = false;
  for (std::size_t i = 0; i < std::min(cells.size(), numeric.size()); ++i) {
    misplaced_words += numeric[i] && starts_with_letter(cells[i]) && !is_number(cells[i]);
    lacks_number = lacks_number || (numeric[i] && i >= 2 && is_missing(cells[i]) &&
                                    !cells[0].empty() && !cells[1].empty());
  }
  return misplaced_words >= 2 ||
         (!has_number && !lacks_number && std::ranges::count(numeric, true) > 0);
}

/// Whether a row that has as many cells as a header would is prose instead.
bool is_sentence(const Head::Row& row, const Head& head) {
  if (index_of(names_of(row), "rating")) return false;
  const std::string text(trim(fmt::to_string(fmt::join(row.cells, " "))));
  if (count_words(text) > 2 * row.cells.size() + 1 || text.ends_with('.') || text.ends_with(':'))
    return true;
  // A header's names start alike, and a sentence's clauses do not.
  const auto capital = [](const std::string& cell) {
    return !cell.empty() && cell[0] >= 'A' && cell[0] <= 'Z';
  };
  const bool spaced = head.syntax.separator == " " || (row.spaced && !head.rows.back().spaced);
  return spaced && capital(row.cells.front()) && !std::ranges::all_of(row.cells, capital);
}

std::optional<TableTop> top_of(const Head& head, std::size_t cells_min) {
  std::map<std::size_t, std::size_t> counts;
  TableTop top{.head = &head};
  std::size_t most = 0;
  for (const Head::Row& row : head.rows) {
    if (row.cells.size() < cells_min || ++counts[row.cells.size()] < most) continue;
    top.cells = row.cells.size();
    most = counts[top.cells];
  }
  if (most == 0) return std::nullopt;
  // The later half of the regular rows says which columns hold numbers.
  for (std::size_t passed = 0; passed < most / 2;)
    passed += head.rows[top.rows_above++].cells.size() == top.cells;
  std::vector<bool> numeric;
  for (std::size_t i = 0; i < top.cells; ++i) numeric.push_back(!top.numbers(i).empty());

  const auto first = std::ranges::find_if_not(
      head.rows, [&](const Head::Row& row) { return is_text_row(row, head, numeric); });
  top.rows_above = static_cast<std::size_t>(first - head.rows.begin());
  // A row of units may stand between the header and the data.
  for (std::size_t i = 0; i < top.rows_above; ++i) {
    const Head::Row& row = head.rows[i];
    if (filled_cells(row) < cells_min || row.cells.size() > top.cells + 1 || is_sentence(row, head))
      continue;
    if (index_of(names_of(row), "rating") ||
        (i + 1 == top.rows_above && !index_of(top.names, "rating")))
      top.names = names_of(row);
  }
  return top;
}

}  // namespace

std::optional<std::size_t> index_of(const Names& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

Names numbered_names(std::size_t count) {
  Names names;
  for (std::size_t i = 1; i <= count; ++i) names.push_back(fmt::to_string(i));
  return names;
}

std::string require_column(const Source& source, const Names& names, std::string_view flag,
                           const std::string& name) {
  if (index_of(names, lower_case(name))) return lower_case(name);
  source.fail(fmt::format("{} names {}, but the columns are {}", flag, quote(name),
                          fmt::join(names, ", ")));
}

std::optional<Header> find_header(const std::vector<Head>& heads, const Names& wanted) {
  std::optional<Header> best;
  for (const Head& head : heads) {
    if (best && head.syntax.separator == " ") break;
    std::size_t widest = best ? best->names.size() : 1;
    for (const Head::Row& row : head.rows) {
      if (filled_cells(row) > widest) {
        Names names = names_of(row);
        if (std::ranges::find_first_of(names, wanted) != names.end() && !recurs_below(row, head)) {
          best = Header{.head = &head, .row = &row, .names = std::move(names)};
        }
        widest = filled_cells(row);
      }
      // Below a header that the next row matches, a wider row is a malformed one.
      if (best && best->row + 1 == &row && row.cells.size() == best->row->cells.size()) break;
    }
  }
  return best;
}

std::vector<double> TableTop::numbers(std::size_t column) const {
  std::vector<double> found;
  std::size_t values = 0;
  for (const Head::Row& row : data()) {
    if (row.cells.size() != cells || column >= cells || is_missing(row.cells[column])) continue;
    ++values;
    if (const auto number = parse_cell(row.cells[column])) found.push_back(*number);
  }
  if (10 * found.size() < 9 * values) found.clear();
  return found;
}

bool TableTop::has_fractions(std::size_t column) const {
  return !numbers(column).empty() && std::ranges::any_of(data(), [&](const Head::Row& row) {
    if (column >= row.cells.size() || is_ambiguous(row.cells[column])) return false;
    const double number = parse_cell(row.cells[column]).value_or(0);
    return number != std::floor(number);
  });
}

bool TableTop::ends_empty() const {
  return std::ranges::all_of(data(), [](const Head::Row& row) { return row.cells.back().empty(); });
}

void TableTop::promote_header() { names = names_of(head->rows.at(rows_above++)); }

Layout TableTop::layout(const Source& source, bool known_header) const {
  Layout layout{.source = source, .syntax = head->syntax, .begin = head->rows.front().begin};
  if (rows_above == 0) return layout;
  const Head::Row& last = head->rows[rows_above - 1];
  layout.begin = last.end;
  if (!known_header) {
    layout.notice =
        fmt::format("{}:{}: the data starts below {}", source.name(), last.end.line - 1,
                    quote(fmt::to_string(fmt::join(last.cells, head->syntax.separator))));
  }
  return layout;
}

std::optional<TableTop> find_table(const std::vector<Head>& heads, std::size_t cells_min) {
  const auto fit = [](const TableTop& top) {
    const auto rows = std::ranges::count(top.data(), top.cells,
                                         [](const Head::Row& row) { return row.cells.size(); });
    bool has_numbers = false;
    for (std::size_t i = 0; i < top.cells && !has_numbers; ++i)
      has_numbers = !top.numbers(i).empty();
    // Spaces need more rows to win: they would close the gap of an empty cell, and split names.
    return (top.head->syntax.separator == " " ? 2 : 4) * rows * (has_numbers ? 3 : 2);
  };
  std::optional<TableTop> best;
  for (const Head& head : heads) {
    const std::optional<TableTop> top = top_of(head, cells_min);
    if (top && (!best || fit(*top) > fit(*best))) best = top;
  }
  return best;
}

}  // namespace gradsum::train
