// How the columns of a table are encoded, as learnt from a sample of its rows.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "examples/train/data/category.h"
#include "examples/train/data/encoding.h"

namespace gradsum::train {
namespace {

/// What the sample holds in one column, missing values aside.
struct Values {
  std::vector<double> numbers;
  std::vector<std::uint64_t> hashes;
  bool has_long_integers = false;
  /// The first value that is not a number, and its row.
  std::string text;
  Row text_row;
  /// The first cells that have one of the list_signs.
  std::vector<std::string> joined;
  std::size_t joined_count = 0;
};

bool names_an_id(std::string_view name) {
  const auto names = {"", "id", "uid", "iid", "sku", "unnamed: 0"};
  const auto things = {"user",     "item",      "movie",   "product",
                       "customer", "passenger", "visitor", "session"};
  const auto is_name = [&](const char* word) { return name == word; };
  if (std::ranges::any_of(names, is_name) || std::ranges::any_of(things, is_name)) return true;
  if (name.starts_with("id_")) return true;
  if (!name.ends_with("id")) return false;
  name.remove_suffix(2);
  const auto ends_name = [&](const char* end) { return name.ends_with(end); };
  return std::ranges::any_of(std::array{"_", " ", "-", "."}, ends_name) ||
         std::ranges::any_of(things, ends_name);
}

std::vector<std::uint64_t> distinct(std::vector<std::uint64_t> hashes) {
  std::ranges::sort(hashes);
  hashes.erase(std::ranges::unique(hashes).begin(), hashes.end());
  return hashes;
}

std::vector<Values> collect_values(const Schema& schema, const RowStore& sample) {
  std::vector<Values> values(schema.features.size());
  if (schema.format == Format::ratings) return values;
  const bool criteo = schema.format == Format::criteo;
  std::vector<bool> categorical;
  for (const std::string& name : schema.features) {
    categorical.push_back(
        std::ranges::count(schema.categorical, name) + std::ranges::count(schema.lists, name) > 0);
  }
  Splitter splitter;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Row row = sample[i];
    const Cells cells = split_row(row, schema.format, splitter);
    for (std::size_t j = 0; j < (criteo ? criteo_numbers : values.size()); ++j) {
      Values& column = values[j];
      const std::string_view cell = cells[row.layout->feature_cells[j]];
      const auto number = categorical[j] ? std::nullopt : row.number(cell);
      if (number) column.numbers.push_back(*number);
      if (criteo || (!number && is_missing(cell))) continue;
      column.hashes.push_back(hash_category(0, without_zero_decimal(cell, row.layout->decimal)));
      column.has_long_integers = column.has_long_integers || is_long_integer(cell);
      if (cell.find_first_of(list_signs) != std::string_view::npos &&
          ++column.joined_count <= 2000) {
        column.joined.emplace_back(cell);
      }
      if (!number && column.text.empty()) {
        column.text = cell;
        column.text_row = row;
      }
    }
  }
  return values;
}

/// A space separates only where no other sign does.
char usual_separator(const Values& values) {
  for (const char separator : list_signs) {
    const auto cells = std::ranges::count_if(values.joined, [&](const std::string& cell) {
      return cell.find(separator) != std::string::npos;
    });
    // A few categories may have any sign in their names.
    if (10 * cells > std::ssize(values.joined)) return separator;
  }
  return list_signs.front();
}

/// See Column::list_separators. Another program may write tomorrow's lists with another sign.
std::string list_separators(const Values& values) {
  const char usual = usual_separator(values);
  std::string others(list_signs);
  std::erase(others, usual);
  for (const std::string& cell : values.joined) {
    for_each_item(cell, {&usual, 1}, [&](std::string_view item) {
      std::erase_if(others, [&](char sign) { return item.find(sign) != std::string_view::npos; });
    });
  }
  // With spaces, "a, b" would otherwise have the item "a,".
  return usual == ' ' ? others + usual : usual + others;
}

/// Whether many cells are made of parts that recur much more than whole cells do.
bool seems_a_list(const Values& values) {
  if (5 * values.joined_count < values.hashes.size() || values.joined.size() < 20) return false;
  const char separator = usual_separator(values);
  const bool numbers = 2 * values.numbers.size() > values.hashes.size();
  std::vector<std::uint64_t> cells;
  std::vector<std::uint64_t> parts;
  std::size_t longest = 0;
  bool padded = false;
  for (const std::string& cell : values.joined) {
    cells.push_back(hash_text(0, cell));
    const std::size_t before = parts.size();
    for_each_item(cell, {&separator, 1}, [&](std::string_view item) {
      parts.push_back(hash_text(0, item));
      padded = padded || (item.size() == 3 && item.front() == '0');
    });
    longest = std::max(longest, parts.size() - before);
  }
  // An amount such as 1,040,200 has parts that no list of numbers has, and 1,5 never has three.
  if ((numbers && padded) || (longest < 3 && separator != '|')) return false;
  const std::size_t kinds = distinct(parts).size();
  return kinds < distinct(cells).size() && 4 * kinds <= parts.size();
}

/// False if the column only tells rows apart.
bool fit_csv_column(const std::string& name, Values& values, double sampled_share,
                    std::int64_t rows, Column& column, std::vector<std::string>& notices) {
  column.blank = values.hashes.empty();
  const std::size_t count = values.numbers.size();
  const bool whole = std::ranges::all_of(
      values.numbers, [](double number) { return number == std::floor(number); });
  if (seems_a_list(values)) {
    notices.push_back(
        fmt::format("the column {0} seems to hold lists, such as {1}; give --list {0} to read each "
                    "item as a category",
                    quote(name), quote(values.joined.front())));
  } else if (!values.text.empty() && 5 * count >= values.hashes.size()) {
    notices.push_back(fmt::format(
        "{}:{}: the column {} mixes numbers with text such as {}, which is read as a category",
        values.text_row.layout->source.name(), values.text_row.line, quote(name),
        quote(values.text)));
  }
  const std::vector<std::uint64_t> kinds = distinct(values.hashes);
  // Values should be in two rows each on average. A sample meets only its share of the repeats.
  const auto recur = [&](std::size_t all, std::size_t different) {
    return 2 * static_cast<double>(all - different) / sampled_share >= static_cast<double>(all);
  };
  const bool codes =
      names_an_id(name) || (values.has_long_integers && recur(values.hashes.size(), kinds.size()));
  if (2 * count <= values.hashes.size() || (whole && codes)) {
    // With so few, the sample has probably met every category.
    if (kinds.size() * 10 <= values.hashes.size()) column.categories = kinds;
    if (kinds.size() < 50 || kinds.size() < values.hashes.size()) return true;
    notices.push_back(
        fmt::format("leaving out the column {}: its values never repeat", quote(name)));
    return false;
  }
  const NumericFeature& numeric = column.numeric.emplace(std::move(values.numbers), rows);
  column.linear = numeric.distinct() > 2;
  column.exact =
      whole && numeric.distinct() > numeric.buckets() && recur(count, numeric.distinct());
  return true;
}

bool is_familiar(const Column& column, std::string_view cell, const Row& row) {
  if (column.numeric) return row.number(cell).has_value();
  const std::uint64_t hash = hash_category(0, without_zero_decimal(cell, row.layout->decimal));
  return column.categories.empty() || std::ranges::binary_search(column.categories, hash);
}

}  // namespace

Encoding learn_columns(const Schema& schema, const RowStore& sample, std::int64_t rows,
                       std::vector<std::string>& notices) {
  const double sampled_share = static_cast<double>(sample.size()) / static_cast<double>(rows);
  std::vector<Values> values = collect_values(schema, sample);
  Encoding encoding;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string& name = schema.features[i];
    Column column{.feature = i,
                  .field = static_cast<std::uint32_t>(encoding.columns.size()),
                  .key = schema.format == Format::csv ? hash_text(1, name) : hash_number(1, i)};
    if (schema.format == Format::criteo && i < criteo_numbers) {
      if (values[i].numbers.empty()) values[i].numbers = {0};
      column.numeric.emplace(std::move(values[i].numbers), rows);
    } else if (std::ranges::count(schema.lists, name) > 0) {
      column.list_separators = list_separators(values[i]);
    } else if (schema.format == Format::csv &&
               !fit_csv_column(name, values[i], sampled_share, rows, column, notices)) {
      continue;
    }
    encoding.columns.push_back(std::move(column));
  }
  if (encoding.columns.empty()) {
    sample[0].layout->source.fail(
        "no column has values that repeat, so nothing can be learnt; name a column of lists with "
        "--list");
  }
  return encoding;
}

void extend_columns(const Schema& schema, const RowStore& sample, std::int64_t rows,
                    Encoding& encoding, std::vector<std::string>& notices) {
  if (schema.format != Format::csv) return;
  const double sampled_share = static_cast<double>(sample.size()) / static_cast<double>(rows);
  std::vector<Values> all = collect_values(schema, sample);
  for (Column& column : encoding.columns) {
    Values& values = all[column.feature];
    if (column.blank) {
      fit_csv_column(schema.features[column.feature], values, sampled_share, rows, column, notices);
    } else if (!column.categories.empty()) {
      constexpr std::size_t categories_max = 4096;
      values.hashes.insert(values.hashes.end(), column.categories.begin(), column.categories.end());
      column.categories = distinct(std::move(values.hashes));
      if (column.categories.size() > categories_max) column.categories.clear();
    }
  }
}

void compare_spelling(const Schema& schema, const Encoding& encoding, const RowStore& test_rows,
                      std::vector<std::string>& notices) {
  if (encoding.columns.empty()) return;
  std::vector<std::size_t> strangers(encoding.columns.size());
  Splitter splitter;
  for (std::size_t i = 0; i < test_rows.size(); ++i) {
    const Row row = test_rows[i];
    const Cells cells = split_row(row, schema.format, splitter);
    for (const Column& column : encoding.columns) {
      const std::string_view cell = cells[row.layout->feature_cells[column.feature]];
      if (is_missing(cell) || is_familiar(column, cell, row)) continue;
      // Among many categories, such as users, new ones come every day.
      const std::size_t usual = test_rows.size() / (column.categories.size() > 100 ? 2 : 10);
      if (++strangers[column.field] != usual + 1) continue;
      notices.push_back(
          fmt::format("{}:{}: the column {} often has {}, such as {}; {}",
                      row.layout->source.name(), row.line, quote(schema.features[column.feature]),
                      column.numeric ? "text where training had numbers"
                                     : "values that the training sample lacks",
                      quote(cell),
                      column.numeric ? "each is read as a category"
                                     : "categories match only if they are spelt alike"));
    }
  }
}

}  // namespace gradsum::train
