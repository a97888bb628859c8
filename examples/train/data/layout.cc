#include "examples/train/data/layout.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <array>

#include "examples/train/data/formats.h"

namespace gradsum::train {
namespace {

bool is_libsvm(const std::vector<Head>& heads) {
  const auto is_row = [](const Head::Row& row) {
    if (row.cells.size() < 2 || row.cells[0].find_first_of(",;") != std::string::npos) return false;
    const std::string& word = row.cells[1];
    const std::size_t colon = word.find(':');
    return colon != std::string::npos &&
           (word.starts_with("qid:") || parse_number(word.substr(0, colon)));
  };
  const Head& head = heads.back();
  return head.syntax.separator == " " &&
         2 * std::ranges::count_if(head.rows, is_row) >= std::ssize(head.rows);
}

bool is_criteo(const TableTop& top) {
  const auto ends_there = [](const Head::Row& row) {
    return row.cells.size() <= criteo_cells || row.cells[criteo_cells].empty();
  };
  if (!top.names.empty() || top.cells < criteo_cells || top.numbers(0).empty() ||
      !std::ranges::all_of(top.data(), ends_there))
    return false;
  // A few of its hashes have no letter, but 39 columns of plain numbers are something else.
  for (std::size_t i = criteo_numbers + 1; i < criteo_cells; ++i) {
    if (top.has_fractions(i) && top.data().size() > 1) return false;
  }
  return true;
}

Format infer_format(const Source& source, const std::vector<Head>& heads,
                    const LayoutOptions& options) {
  if (options.interactions || !options.user.empty() || !options.item.empty())
    return Format::ratings;
  if (!options.label.empty() || !options.ignore.empty() || !options.categorical.empty() ||
      !options.lists.empty())
    return Format::csv;
  if (is_libsvm(heads)) return Format::libsvm;
  if (find_header(heads, usual_labels())) return Format::csv;
  const std::optional<TableTop> wide = find_table(heads, 3);
  const std::optional<TableTop> top = wide ? wide : find_table(heads, 2);
  if (wide && is_criteo(*wide)) return Format::criteo;
  if (top && is_label_and_numbers(*top)) return Format::csv;
  if (wide && is_ratings(*wide)) return Format::ratings;
  if (heads.front().rows.size() == 1) source.fail("has no rows below its first line");
  source.fail(
      "its format is not obvious; give --label the name or number of the column to predict, or "
      "give --format, or for "
      "users and items alone, --task ranking");
}

void refuse_unused(const LayoutOptions& options, Format format) {
  const auto require = [&](bool given, std::string_view flag, bool fits) {
    if (given && !fits)
      throw Error(fmt::format("{} is not for the {} format", flag, to_string(format)));
  };
  const bool ratings = format == Format::ratings;
  const bool csv = format == Format::csv;
  require(options.interactions, "--task ranking", ratings);
  require(!options.user.empty(), "--user", ratings);
  require(!options.item.empty(), "--item", ratings);
  if (options.interactions && !options.label.empty())
    throw Error("--task ranking has no --label; give --weight to leave out the rows with 0");
  require(!options.label.empty(), "--label", csv || ratings);
  require(!options.ignore.empty(), "--ignore", csv || ratings);
  require(!options.weight.empty(), "--weight", csv || ratings);
  require(!options.categorical.empty(), "--categorical", csv);
  require(!options.lists.empty(), "--list", csv);
}

/// Whether a row of 39 cells may have a label, and have lost an empty cell from its end. Its 14th
/// cell is then an integer, and not a hash of 8 digits.
bool may_be_trimmed(const Head::Row& row) {
  return row.cells.size() > criteo_numbers && (row.cells[0] == "0" || row.cells[0] == "1") &&
         row.cells[criteo_numbers].size() < 8;
}

Layout criteo_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                     bool for_test) {
  std::optional<TableTop> top = find_table(heads, criteo_cells - 1);
  if (!top) top = find_table(heads, 1);
  Names names = top.value().names;
  const bool named = index_of(names, "c1") && index_of(names, "i1");
  if (!named) {
    names = schema.features;
    const bool unlabelled =
        for_test && top->cells == names.size() && !std::ranges::all_of(top->data(), may_be_trimmed);
    if (!unlabelled) names.insert(names.begin(), schema.label);
  } else if (names.size() == criteo_cells && names[1] == "i1" && !names[0].ends_with("id")) {
    names[0] = schema.label;
  }
  Layout layout = top->layout(source, named);
  place_by_name(names, schema, layout);
  return layout;
}

}  // namespace

std::string_view to_string(Format format) {
  constexpr std::array<std::string_view, 4> names = {"csv", "ratings", "libsvm", "criteo"};
  return names.at(static_cast<std::size_t>(format));
}

std::vector<std::string> criteo_names() {
  Names names;
  for (std::size_t i = 1; i < criteo_cells; ++i) {
    names.push_back(i <= criteo_numbers ? fmt::format("i{}", i)
                                        : fmt::format("c{}", i - criteo_numbers));
  }
  return names;
}

Schema find_schema(const Source& source, const LayoutOptions& options,
                   std::vector<std::string>& notices) {
  const std::vector<Head> heads = read_heads(source, options.separator);
  Schema schema{.format = options.format ? *options.format : infer_format(source, heads, options),
                .separator = options.separator,
                .interactions = options.interactions};
  refuse_unused(options, schema.format);
  if (schema.format == Format::csv) {
    find_csv_columns(source, heads, options, schema, notices);
  } else if (schema.format == Format::ratings) {
    find_ratings_columns(source, heads, options, schema, notices);
  } else if (schema.format == Format::criteo) {
    schema.label = "label";
    schema.features = criteo_names();
  }
  return schema;
}

Layout find_layout(const Source& source, const Schema& schema, bool for_test) {
  if (schema.format == Format::libsvm) {
    const Head head = read_heads(source, " ").front();
    return {.source = source,
            .syntax = {.newline = head.syntax.newline, .comments = true},
            .decimal = Decimal::point,
            .begin = head.rows.front().begin,
            .label_cell = 0};
  }
  const auto find = schema.format == Format::csv       ? csv_layout
                    : schema.format == Format::ratings ? ratings_layout
                                                       : criteo_layout;
  Layout layout = find(source, read_heads(source, schema.separator), schema, for_test);
  if (!for_test && !layout.label_cell && !schema.interactions) {
    source.fail(fmt::format("it lacks the label column {}",
                            quote(schema.label.empty() ? "rating" : schema.label)));
  }
  if (!for_test && !layout.weight_cell && !schema.weight.empty()) {
    source.fail(fmt::format("it lacks the weight column {}", quote(schema.weight)));
  }
  // Without a label, a row may lack every value and still be due a prediction.
  layout.syntax.empty_rows = !layout.label_cell && schema.format != Format::ratings;
  return layout;
}

}  // namespace gradsum::train
