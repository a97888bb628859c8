#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "examples/train/data/numeric.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

constexpr std::uint64_t missing_id = 0;
constexpr std::uint64_t linear_id = 1;
constexpr std::uint64_t first_bucket_id = 2;

/// What the sample holds in one column, missing values aside.
struct Values {
  std::vector<double> numbers;
  std::vector<std::uint64_t> hashes;
  /// The first value that is not a number, and its row.
  std::string text;
  Row text_row;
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

std::uint64_t hash_grouped(std::uint64_t key, std::string_view cell) {
  const auto number = parse_grouped(cell);
  return number ? hash_text(key, fmt::format("{:.0f}", *number)) : hash_text(key, cell);
}

/// The hash of a category, whatever a spreadsheet or a data frame did to it: they write 7 as 7.0
/// where its column has a gap, 1046 as 1,046, and true as TRUE.
inline std::uint64_t hash_category(std::uint64_t key, std::string_view cell) {
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  if (may_be_grouped(cell)) return hash_grouped(key, cell);
  if (cell == "True" || cell == "TRUE") cell = "true";
  if (cell == "False" || cell == "FALSE") cell = "false";
  return hash_text(key, cell);
}

/// The distinct hashes, if they are so few that the sample has probably met every category.
std::vector<std::uint64_t> all_categories(std::vector<std::uint64_t> hashes) {
  const std::size_t count = hashes.size();
  std::sort(hashes.begin(), hashes.end());
  hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
  if (hashes.size() * 10 > count) return {};
  return {hashes.begin(), hashes.end()};
}

bool never_repeats(std::vector<std::uint64_t>& hashes) {
  std::sort(hashes.begin(), hashes.end());
  return hashes.size() >= 50 && std::adjacent_find(hashes.begin(), hashes.end()) == hashes.end();
}

class TableParser final : public Parser {
 public:
  TableParser(const Schema& schema, Labels labels, const RowStore& sample, std::int64_t rows)
      : format_(schema.format),
        names_(schema.features),
        labels_(std::move(labels)),
        sampled_share_(static_cast<double>(sample.size()) / static_cast<double>(rows)) {
    std::vector<Values> values = collect(schema, sample);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string& name = schema.features[i];
      Column column{.feature = i,
                    .field = static_cast<std::uint32_t>(columns_.size()),
                    .key = hash_number(1, i)};
      if (format_ == Format::criteo && i < criteo_numbers) {
        if (values[i].numbers.empty()) values[i].numbers = {0};
        column.numeric.emplace(std::move(values[i].numbers), rows);
      } else if (format_ == Format::csv && !fit_csv_column(name, values[i], rows, column)) {
        continue;
      }
      columns_.push_back(std::move(column));
    }
    if (columns_.empty()) {
      sample[0].layout->source.fail("no column has values that repeat, so nothing can be learnt");
    }
  }

  TableParser(const Schema& schema, Labels labels, const Encoding& encoding)
      : format_(schema.format),
        names_(schema.features),
        labels_(std::move(labels)),
        columns_(encoding.columns) {}

  void parse(const Row& row, Batch& batch) override {
    const Layout& layout = *row.layout;
    const Cells cells = split_row(row, format_, splitter_);
    for (const Column& column : columns_) {
      const std::string_view cell = cells[layout.feature_cells[column.feature]];
      if (column.numeric) {
        add_number(column, *column.numeric, cell, row, batch);
      } else if (cell.empty() && format_ == Format::ratings) {
        row.fail(column.feature == 0 ? "the user is missing" : "the item is missing");
      } else {
        batch.add_feature(column.field, hash_category(column.key, cell), 1);
      }
    }
    batch.end_example(layout.label_cell ? labels_.parse(cells[*layout.label_cell], row) : 0);
  }

  std::int64_t fields() const override { return std::ssize(columns_); }

  Encoding encoding() const override { return {.columns = columns_}; }

  void inspect(const RowStore& test_rows) override {
    std::vector<std::size_t> strangers(columns_.size());
    for (std::size_t i = 0; i < test_rows.size(); ++i) {
      const Row row = test_rows[i];
      const Cells cells = split_row(row, format_, splitter_);
      for (const Column& column : columns_) {
        const std::string_view cell = cells[row.layout->feature_cells[column.feature]];
        if (column.categories.empty() || is_missing(cell) ||
            std::ranges::binary_search(column.categories, hash_category(0, cell)) ||
            ++strangers[column.field] != test_rows.size() / 10 + 1) {
          continue;
        }
        notices_.push_back(fmt::format(
            "{}:{}: the column {} often has values that the training sample lacks, such as {}; "
            "categories match only if they are spelt alike",
            row.layout->source.name(), row.line, quote(names_[column.feature]), quote(cell)));
      }
    }
  }

  std::vector<std::string> notices() const override { return notices_; }

 private:
  std::vector<Values> collect(const Schema& schema, const RowStore& sample) {
    std::vector<Values> values(schema.features.size());
    if (format_ == Format::ratings) return values;
    const std::size_t columns = format_ == Format::criteo ? criteo_numbers : values.size();
    std::vector<bool> categorical;
    for (const std::string& name : schema.features) {
      categorical.push_back(std::ranges::count(schema.categorical, name) > 0);
    }
    for (std::size_t i = 0; i < sample.size(); ++i) {
      const Row row = sample[i];
      const Cells cells = split_row(row, format_, splitter_);
      for (std::size_t j = 0; j < columns; ++j) {
        const std::string_view cell = cells[row.layout->feature_cells[j]];
        const auto number = categorical[j] ? std::nullopt : row.number(cell);
        if (number) values[j].numbers.push_back(*number);
        if (!number && is_missing(cell)) continue;
        values[j].hashes.push_back(hash_category(0, cell));
        if (!number && values[j].text.empty()) {
          values[j].text = cell;
          values[j].text_row = row;
        }
      }
    }
    return values;
  }

  /// False if the column only tells rows apart.
  bool fit_csv_column(const std::string& name, Values& values, std::int64_t rows, Column& column) {
    column.key = hash_text(1, name);
    const std::size_t count = values.numbers.size();
    const bool whole = std::all_of(values.numbers.begin(), values.numbers.end(),
                                   [](double number) { return number == std::floor(number); });
    if (!values.text.empty() && 5 * count >= values.hashes.size()) {
      notices_.push_back(fmt::format(
          "{}:{}: the column {} mixes numbers with text such as {}, which is read as a category",
          values.text_row.layout->source.name(), values.text_row.line, quote(name),
          quote(values.text)));
    }
    if (2 * count <= values.hashes.size() || (whole && names_an_id(name))) {
      column.categories = all_categories(values.hashes);
      if (!never_repeats(values.hashes)) return true;
      notices_.push_back(
          fmt::format("leaving out the column {}: its values never repeat", quote(name)));
      return false;
    }
    const NumericFeature& numeric = column.numeric.emplace(std::move(values.numbers), rows);
    column.linear = numeric.distinct() > 2;
    // Values should be in two rows each on average. A sample meets only its share of the repeats.
    const double repeats = static_cast<double>(count - numeric.distinct()) / sampled_share_;
    column.exact = whole && numeric.distinct() > numeric.buckets() &&
                   2 * repeats >= static_cast<double>(count);
    return true;
  }

  void add_number(const Column& column, const NumericFeature& numeric, std::string_view cell,
                  const Row& row, Batch& batch) const {
    if (const auto number = row.number(cell)) {
      batch.add_feature(column.field, column.key + first_bucket_id + numeric.bucket(*number), 1);
      if (column.linear)
        batch.add_feature(column.field, column.key + linear_id, numeric.standard_score(*number));
      if (column.exact) {
        batch.add_feature(column.field,
                          hash_number(column.key, std::bit_cast<std::uint64_t>(*number)), 1);
      }
    } else if (is_missing(cell)) {
      batch.add_feature(column.field, column.key + missing_id, 1);
    } else if (format_ == Format::criteo) {
      row.fail(fmt::format("field {} is {}, not a number", column.feature + 2, quote(cell)));
    } else {
      batch.add_feature(column.field, hash_text(column.key, cell), 1);
    }
  }

  Format format_;
  std::vector<std::string> names_;
  Labels labels_;
  double sampled_share_ = 1;
  std::vector<Column> columns_;
  std::vector<std::string> notices_;
  Splitter splitter_;
};

}  // namespace

std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const RowStore& sample, std::int64_t rows) {
  return std::make_unique<TableParser>(schema, labels, sample, rows);
}

std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const Encoding& encoding) {
  return std::make_unique<TableParser>(schema, labels, encoding);
}

}  // namespace gradsum::train
