#include "examples/train/data/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "examples/train/data/head.h"

namespace gradsum::train {
namespace {

using Names = std::vector<std::string>;

Names usual_labels() { return {"label", "target", "class", "y"}; }

std::optional<std::size_t> index_of(const Names& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

bool is_number(const std::string& cell) { return parse_cell(cell).has_value(); }

bool names_columns(const LayoutOptions& options) {
  return !options.label.empty() || !options.ignore.empty() || !options.categorical.empty();
}

/// The number of cells, less the empty ones at the end.
std::size_t filled_cells(const Head::Row& row) {
  std::size_t count = row.cells.size();
  while (count > 0 && row.cells[count - 1].empty()) --count;
  return count;
}

/// A header's names in lower case, made distinct as "name", "name.1", ...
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

struct Header {
  const Head* head;
  const Head::Row* row;
  Names names;
};

/// The widest row, under any separator, that has one of `wanted` and is wider than all above it.
/// That passes over a title that mentions a column, and over data that happens to spell one.
std::optional<Header> find_header(const std::vector<Head>& heads, const Names& wanted) {
  std::optional<Header> best;
  for (const Head& head : heads) {
    if (best && head.syntax.separator == " ") break;
    std::size_t widest = best ? best->names.size() : 1;
    for (const Head::Row& row : head.rows) {
      Names names = names_of(row);
      if (names.size() > widest && std::find_first_of(names.begin(), names.end(), wanted.begin(),
                                                      wanted.end()) != names.end()) {
        best = Header{.head = &head, .row = &row, .names = std::move(names)};
      }
      widest = std::max(widest, filled_cells(row));
      // Below a header that the next row matches, a wider row is a malformed one.
      if (best && best->row + 1 == &row && row.cells.size() == best->row->cells.size()) break;
    }
  }
  return best;
}

bool looks_like(Format format, const Head& head, const Head::Row& row) {
  const Names& cells = row.cells;
  if (format == Format::ratings) return cells.size() >= 3 && parse_cell(cells[2]);
  if (format == Format::criteo) {
    return cells.size() >= criteo_cells && filled_cells(row) <= criteo_cells &&
           parse_number(cells[0]);
  }
  if (head.syntax.separator != " " || cells.size() < 2) return false;
  const std::size_t colon = cells[1].find(':');
  return cells[0].find_first_of(",;") == std::string::npos && colon != std::string::npos &&
         (cells[1].starts_with("qid:") || parse_number(cells[1].substr(0, colon)));
}

std::ptrdiff_t rows_like(Format format, const Head& head) {
  return std::count_if(head.rows.begin(), head.rows.end(),
                       [&](const Head::Row& row) { return looks_like(format, head, row); });
}

/// The head that best fits `format`; failing that, the one whose separator occurs most.
const Head& best_head(Format format, const std::vector<Head>& heads) {
  const auto fit = [&](const Head& head) {
    const bool spaces = head.syntax.separator == " ";
    const std::ptrdiff_t rows = rows_like(format, head);
    // Spaces come last even if they fit more rows: they would close the gap of an empty cell.
    return std::tuple(!spaces && 2 * rows >= std::ssize(head.rows), rows,
                      spaces ? 1 : head.rows.back().cells.size());
  };
  return *std::max_element(heads.begin(), heads.end(),
                           [&](const Head& a, const Head& b) { return fit(a) < fit(b); });
}

/// A spreadsheet's errors, such as #DIV/0!, start like comments but stand for data.
bool starts_comment(std::string_view cell) {
  return cell.starts_with('#') && !cell.ends_with('!') && cell != "#NAME?" && cell != "#N/A";
}

/// The number of title and header rows in a format that needs none. A row that holds a number, or
/// two ids and a missing rating, is taken for data, so that a malformed first row is reported and
/// not passed over.
std::size_t preamble_rows(const Source& source, const Head& head) {
  const auto lacks_rating = [](const Names& cells) {
    return cells.size() >= 3 && !cells[0].empty() && !cells[1].empty() && is_missing(cells[2]);
  };
  const auto first = std::find_if(head.rows.begin(), head.rows.end(), [&](const Head::Row& row) {
    return !starts_comment(row.cells.front()) &&
           (std::ranges::any_of(row.cells, is_number) || lacks_rating(row.cells));
  });
  if (first == head.rows.end()) {
    source.fail(head.rows.back().end.line - 1,
                "no row up to here holds a number; check --format and --separator");
  }
  return static_cast<std::size_t>(first - head.rows.begin());
}

Names optional_header(const Source& source, const Head& head) {
  const std::size_t above = preamble_rows(source, head);
  Names names = above == 0 ? Names{} : names_of(head.rows[above - 1]);
  return names.size() >= 3 ? names : Names{};
}

Format infer_format(const Source& source, const std::vector<Head>& heads,
                    const LayoutOptions& options) {
  if (names_columns(options)) return Format::csv;
  const auto fits = [&](Format format) {
    const Head& head = best_head(format, heads);
    return 2 * rows_like(format, head) >= std::ssize(head.rows);
  };
  if (fits(Format::libsvm)) return Format::libsvm;
  if (find_header(heads, usual_labels())) return Format::csv;
  if (fits(Format::criteo) &&
      optional_header(source, best_head(Format::criteo, heads)).size() < criteo_cells) {
    return Format::criteo;
  }
  if (fits(Format::ratings)) {
    const Head& head = best_head(Format::ratings, heads);
    const Names names = optional_header(source, head);
    if (filled_cells(head.rows.back()) <= 4 &&
        (names.empty() || names[2].find("rating") != std::string::npos)) {
      return Format::ratings;
    }
  }
  source.fail("its format is not obvious; give --format, and for csv also --label");
}

/// As visitorId and AdID do. Only the letters' case tells them from paid and VALID.
bool ends_in_id(std::string_view name) {
  if (name.size() < 3 || !(name.ends_with("Id") || name.ends_with("ID"))) return false;
  const char before = name[name.size() - 3];
  return name.ends_with("Id") || (before >= 'a' && before <= 'z') || is_digit(before);
}

void find_csv_columns(const Source& source, const std::vector<Head>& heads,
                      const LayoutOptions& options, Schema& schema) {
  const Names wanted = options.label.empty() ? usual_labels() : Names{lower_case(options.label)};
  const auto header = find_header(heads, wanted);
  if (!header) {
    const Head& head = heads.front();
    source.fail(fmt::format(
        "no header names the column \"{}\"; check --label and --separator. The file begins {}",
        fmt::join(wanted, "\" or \""),
        quote(fmt::to_string(fmt::join(head.rows.front().cells, head.syntax.separator)))));
  }
  const auto numbers = std::ranges::count_if(header->row->cells, is_number);
  if (options.label.empty() && 2 * numbers >= std::ssize(header->names) - 1) {
    source.fail(
        header->row->end.line - 1,
        "this row holds too many numbers for a header; add a header, or give --label if it is one");
  }
  schema.features = header->names;
  for (const std::string& name : wanted) {
    if (std::erase(schema.features, name) == 0) continue;
    if (!schema.label.empty() || index_of(header->names, name + ".1")) {
      source.fail("several columns could be the label; give --label a name that only one has");
    }
    schema.label = name;
  }
  const auto column = [&](std::string_view flag, const std::string& name) {
    if (!index_of(header->names, lower_case(name))) {
      source.fail(fmt::format("{} names {}, but the columns are {}", flag, quote(name),
                              fmt::join(header->names, ", ")));
    }
    return lower_case(name);
  };
  for (const std::string& name : options.ignore) {
    std::erase(schema.features, column("--ignore", name));
  }
  for (const std::string& name : options.categorical) {
    schema.categorical.push_back(column("--categorical", name));
    if (schema.categorical.back() == schema.label) {
      source.fail(
          fmt::format("--categorical names the label {}; use --task classification", quote(name)));
    }
  }
  for (std::size_t i = 0; i < header->names.size(); ++i) {
    if (ends_in_id(header->row->cells[i])) schema.categorical.push_back(header->names[i]);
  }
  if (schema.features.empty()) source.fail("no column is left to learn from");
}

/// Returns the name of a feature that the header lacks, if any.
std::optional<std::string> place_by_name(const Names& names, const Schema& schema, Layout& layout) {
  std::unordered_map<std::string_view, std::size_t> cells;
  for (std::size_t i = 0; i < names.size(); ++i) cells.emplace(names[i], i);
  std::vector<std::size_t> feature_cells;
  for (const std::string& name : schema.features) {
    const auto found = cells.find(name);
    if (found == cells.end()) return name;
    feature_cells.push_back(found->second);
  }
  layout.feature_cells = std::move(feature_cells);
  layout.label_cell = index_of(names, schema.label);
  layout.cell_count = names.size();
  return std::nullopt;
}

Layout csv_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema) {
  auto header = find_header(heads, {schema.label});
  if (!header) header = find_header(heads, {schema.features.back()});
  if (!header) source.fail("has no header with the columns of the first training file");
  Layout layout{.source = source, .syntax = header->head->syntax, .begin = header->row->end};
  if (const auto lacking = place_by_name(header->names, schema, layout)) {
    source.fail(layout.begin.line - 1,
                fmt::format("the header lacks the column {}", quote(*lacking)));
  }
  return layout;
}

void place_ratings(const Names& names, const Schema& schema, Layout& layout) {
  if (names.empty() || !index_of(names, schema.label) || place_by_name(names, schema, layout)) {
    layout.feature_cells = {0, 1};
    layout.label_cell = 2;
  }
  const std::size_t label_cell = layout.label_cell.value_or(2);
  layout.cell_count = 1 + std::max({label_cell, layout.feature_cells[0], layout.feature_cells[1]});
  if (index_of(names, "rating").value_or(label_cell) != label_cell) {
    layout.source.fail(layout.begin.line - 1,
                       "the rating must be the third column; or use --format csv --label rating");
  }
}

/// Whether the first of a file's rows of users and items only names the columns.
bool has_pair_header(const Head& head, const Schema& schema) {
  const Names names = names_of(head.rows.front());
  if (std::ranges::is_permutation(names, schema.features)) return true;
  if (index_of({"user", "userid", "user_id", "user id"}, names.front())) return true;
  return head.rows.size() > 1 && std::ranges::none_of(names, is_number) &&
         std::all_of(head.rows.begin() + 1, head.rows.end(), [](const Head::Row& row) {
           return std::ranges::all_of(row.cells, is_number);
         });
}

/// Whether a row of 39 cells may have a label, and have lost an empty cell from its end. Its 14th
/// cell is then an integer, and not a hash of 8 digits.
bool may_be_trimmed(const Head::Row& row) {
  return (row.cells[0] == "0" || row.cells[0] == "1") && row.cells[criteo_numbers].size() < 8;
}

std::optional<Layout> unlabelled_layout(const Source& source, const Schema& schema) {
  const std::vector<Head> heads = read_heads(source, schema.separator);
  const Head& labelled = best_head(schema.format, heads);
  if (2 * rows_like(schema.format, labelled) >= std::ssize(labelled.rows)) return std::nullopt;
  const std::size_t width = schema.features.size();
  const auto head = std::ranges::find_if(heads, [&](const Head& one) {
    return std::ranges::all_of(one.rows,
                               [&](const Head::Row& row) { return row.cells.size() == width; });
  });
  if (head == heads.end()) return std::nullopt;

  Layout layout{.source = source,
                .syntax = head->syntax,
                .begin = head->rows.front().begin,
                .feature_cells = std::vector<std::size_t>(width),
                .cell_count = width};
  std::iota(layout.feature_cells.begin(), layout.feature_cells.end(), 0);
  if (schema.format == Format::criteo) {
    if (std::ranges::all_of(head->rows, may_be_trimmed)) return std::nullopt;
    layout.begin = head->rows[preamble_rows(source, *head)].begin;
  } else if (has_pair_header(*head, schema)) {
    layout.begin = head->rows.front().end;
    if (names_of(head->rows.front()).front() == schema.features[1]) layout.feature_cells = {1, 0};
  }
  return layout;
}

}  // namespace

std::string_view to_string(Format format) {
  constexpr std::array<std::string_view, 4> names = {"csv", "ratings", "libsvm", "criteo"};
  return names.at(static_cast<std::size_t>(format));
}

Schema find_schema(const Source& source, const LayoutOptions& options) {
  const std::vector<Head> heads = read_heads(source, options.separator);
  Schema schema{.format = options.format ? *options.format : infer_format(source, heads, options),
                .separator = options.separator};
  if (schema.format == Format::csv) {
    find_csv_columns(source, heads, options, schema);
  } else if (names_columns(options)) {
    throw Error(fmt::format("--label, --ignore and --categorical are for csv, not {}",
                            to_string(schema.format)));
  } else if (schema.format == Format::ratings) {
    Names names = optional_header(source, best_head(Format::ratings, heads));
    names.resize(3);
    schema.features = {names[0], names[1]};
    schema.label = names[2];
  } else if (schema.format == Format::criteo) {
    schema.features.resize(criteo_cells - 1);
  }
  return schema;
}

Layout find_layout(const Source& source, const Schema& schema) {
  if (schema.format == Format::libsvm) {
    const Head head = read_heads(source, " ").front();
    return {.source = source,
            .syntax = {.newline = head.syntax.newline, .comments = true},
            .decimal = Decimal::point,
            .begin = head.rows.front().begin,
            .label_cell = 0};
  }
  const std::vector<Head> heads = read_heads(source, schema.separator);
  if (schema.format == Format::csv) return csv_layout(source, heads, schema);

  const Head& head = best_head(schema.format, heads);
  Layout layout{.source = source,
                .syntax = head.syntax,
                .begin = head.rows[preamble_rows(source, head)].begin};
  if (schema.format == Format::ratings) {
    place_ratings(optional_header(source, head), schema, layout);
  } else {
    layout.label_cell = 0;
    layout.feature_cells.resize(criteo_cells - 1);
    std::iota(layout.feature_cells.begin(), layout.feature_cells.end(), 1);
    layout.cell_count = criteo_cells;
  }
  return layout;
}

Layout find_test_layout(const Source& source, const Schema& schema) {
  const bool by_place = schema.format == Format::ratings || schema.format == Format::criteo;
  const auto unlabelled = by_place ? unlabelled_layout(source, schema) : std::nullopt;
  Layout layout = unlabelled ? *unlabelled : find_layout(source, schema);
  // Without a label, a row may lack every value and still be due a prediction.
  layout.syntax.empty_rows = !layout.label_cell && schema.format != Format::ratings;
  return layout;
}

}  // namespace gradsum::train
