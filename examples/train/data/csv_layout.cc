#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "examples/train/data/formats.h"

namespace gradsum::train {
namespace {

/// As visitorId and AdID do. Only the letters' case tells them from paid and VALID.
bool ends_in_id(std::string_view name) {
  if (name.size() < 3 || !(name.ends_with("Id") || name.ends_with("ID"))) return false;
  const char before = name[name.size() - 3];
  return name.ends_with("Id") || (before >= 'a' && before <= 'z') || is_digit(before);
}

/// What pandas calls the column of its row numbers, as it writes it and once it has read it back.
bool names_an_index(std::string_view name) { return name.empty() || name == "unnamed: 0"; }

/// pandas writes 0, 1, 2 and so on above columns that have no names.
bool counts_from_zero(const Head::Row& row) {
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    if (row.cells[i] != fmt::to_string(i)) return false;
  }
  return row.cells.size() >= 4;
}

std::optional<Header> find_label_header(const Source& source, const std::vector<Head>& heads,
                                        const std::string& label) {
  auto header = find_header(heads, label.empty() ? usual_labels() : Names{lower_case(label)});
  if (!header || counts_from_zero(header->row[0])) return header;
  const auto numbers = std::ranges::count_if(
      header->row->cells, [](const std::string& cell) { return parse_cell(cell).has_value(); });
  // A label such as 1 is the number of a column, and not a cell of the first row.
  const std::int64_t number = parse_digits(label);
  if (number >= 0 && number <= std::ssize(header->row->cells)) return std::nullopt;
  if (label.empty() && 2 * numbers >= std::ssize(header->names) - 1) {
    source.fail(
        header->row->end.line - 1,
        "this row holds too many numbers for a header; give --label the name of its column, or "
        "if there is no header, its number");
  }
  return header;
}

/// The columns of a file whose header, if it has any, does not name the label.
Names number_columns(const Source& source, const std::vector<Head>& heads,
                     const std::string& label) {
  const std::optional<TableTop> top = find_table(heads, 2);
  const bool unnamed = top && top->names.empty() && !top->data().empty();
  if (unnamed && counts_from_zero(top->data().front())) {
    source.fail(top->data().front().end.line - 1,
                "this row numbers the columns; give --label one of its numbers");
  }
  if (unnamed && (label.empty() ? is_label_and_numbers(*top) : parse_digits(label) >= 0)) {
    return numbered_names(top->cells - (top->ends_empty() ? 1 : 0));
  }
  const Head& head = heads.front();
  source.fail(fmt::format(
      "no header names the column \"{}\"; check --label and --separator{}. The file begins {}",
      fmt::join(label.empty() ? usual_labels() : Names{label}, "\" or \""),
      unnamed ? ", and if there is no header, give --label the column's number" : "",
      quote(fmt::to_string(fmt::join(head.rows.front().cells, head.syntax.separator)))));
}

Layout numbered_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                       bool for_test) {
  Names names = numbered_names(schema.numbered_cells);
  const std::optional<TableTop> top = find_table(heads, std::max<std::size_t>(names.size() - 1, 1));
  if (!top)
    source.fail(fmt::format("lacks the {} columns of the first training file", names.size()));
  if (for_test && top->cells + 1 == names.size()) std::erase(names, schema.label);
  if (for_test && top->cells == schema.numbered_cells && top->ends_empty() &&
      schema.label != names.back()) {
    source.fail(
        "its last column is empty, so it is not clear whether it has the label's; remove a "
        "trailing separator, or add labels");
  }
  Layout layout = top->layout(source, false);
  place_by_name(names, schema, layout);
  return layout;
}

}  // namespace

bool is_label_and_numbers(const TableTop& top) {
  if (!top.names.empty() || top.numbers(0).empty()) return false;
  for (std::size_t i = 1; i < top.cells; ++i) {
    const auto has_value = [&](const Head::Row& row) {
      return i < row.cells.size() && !is_missing(row.cells[i]);
    };
    if (top.numbers(i).empty() && std::ranges::any_of(top.data(), has_value)) return false;
  }
  const std::vector<double> first = top.numbers(0);
  const std::vector<double> last = top.numbers(top.cells - (top.ends_empty() ? 2 : 1));
  const std::set classes(first.begin(), first.end());
  const bool binary = classes.size() <= 2 && std::ranges::all_of(classes, [](double x) {
                        return x == 0 || std::abs(x) == 1;
                      });
  if (!binary && std::set(last.begin(), last.end()).size() <= 2) return false;
  if (top.has_fractions(0) || top.has_fractions(1)) return true;
  // Users 0 and 1 may fill the top of a file of ratings, but do not take turns there.
  std::size_t changes = 0;
  for (std::size_t i = 1; i < first.size(); ++i) changes += first[i] != first[i - 1];
  return binary && (changes >= 3 || top.cells > 5);
}

void find_csv_columns(const Source& source, const std::vector<Head>& heads,
                      const LayoutOptions& options, Schema& schema,
                      std::vector<std::string>& notices) {
  const std::optional<Header> header = find_label_header(source, heads, options.label);
  const Names names = header ? header->names : number_columns(source, heads, options.label);
  if (!options.label.empty()) {
    schema.label = require_column(source, names, "--label", options.label);
  } else {
    schema.label = header ? *std::ranges::find_first_of(names, usual_labels()) : "1";
  }
  const auto could_be_label = [&](const std::string& name) {
    return name == schema.label + ".1" ||
           (options.label.empty() && name != schema.label && index_of(usual_labels(), name));
  };
  if (std::ranges::any_of(names, could_be_label)) {
    source.fail("several columns could be the label; give --label a name that only one has");
  }
  if (!header) {
    schema.numbered_cells = names.size();
    notices.push_back(fmt::format(
        "{} has no header, so its columns are named 1 to {}{}", source.name(), names.size(),
        options.label.empty() ? "; the label is the first, unless --label gives another" : ""));
  }

  const auto column = [&](std::string_view flag, const std::string& name) {
    std::string found = require_column(source, names, flag, name);
    if (found != schema.label || flag == "--ignore") return found;
    source.fail(fmt::format("{} names the label {}{}", flag, quote(name),
                            flag == "--categorical" ? "; use --task classification" : ""));
  };
  schema.features = names;
  std::erase(schema.features, schema.label);
  for (const std::string& name : options.ignore)
    std::erase(schema.features, schema.ignored.emplace_back(column("--ignore", name)));
  if (!schema.features.empty() && names_an_index(schema.features.front()) &&
      schema.features.front() == names.front()) {
    notices.push_back(
        fmt::format("leaving out the column {}: with no name, it is taken for row numbers",
                    quote(names.front())));
    schema.features.erase(schema.features.begin());
  }
  if (!options.weight.empty()) {
    schema.weight = column("--weight", options.weight);
    std::erase(schema.features, schema.weight);
  }
  for (const std::string& name : options.categorical)
    schema.categorical.push_back(column("--categorical", name));
  for (const std::string& name : options.lists) schema.lists.push_back(column("--list", name));
  for (std::size_t i = 0; header && i < names.size(); ++i) {
    if (ends_in_id(header->row->cells[i])) schema.categorical.push_back(names[i]);
  }
  if (schema.features.empty()) source.fail("no column is left to learn from");
}

void place_by_name(const Names& names, const Schema& schema, Layout& layout) {
  std::unordered_map<std::string_view, std::size_t> cells;
  for (std::size_t i = 0; i < names.size(); ++i) cells.emplace(names[i], i);
  for (const std::string& name : schema.features) {
    const auto found = cells.find(name);
    if (found == cells.end()) {
      layout.source.fail(layout.begin.line - 1,
                         fmt::format("the header lacks the column {}", quote(name)));
    }
    layout.feature_cells.push_back(found->second);
  }
  layout.label_cell = index_of(names, schema.label);
  if (!schema.weight.empty()) layout.weight_cell = index_of(names, schema.weight);
  layout.cell_count = names.size();
}

Layout csv_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                  bool for_test) {
  if (schema.numbered_cells > 0) return numbered_layout(source, heads, schema, for_test);
  auto header = find_header(heads, {schema.label});
  if (!header) header = find_header(heads, {schema.features.back()});
  if (!header) source.fail("has no header with the columns of the first training file");
  Layout layout{.source = source, .syntax = header->head->syntax, .begin = header->row->end};
  place_by_name(header->names, schema, layout);
  for (const std::string& name : header->names) {
    const bool is_known = index_of(schema.features, name) || index_of(schema.ignored, name) ||
                          name == schema.label || name == schema.weight || names_an_index(name);
    if (for_test || is_known) continue;
    layout.notice +=
        fmt::format("{} {}",
                    layout.notice.empty()
                        ? "leaving out what the model's first training file lacked: the column"
                        : " and",
                    quote(name));
  }
  return layout;
}

}  // namespace gradsum::train
