#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "examples/train/data/numeric.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

struct Column {
  /// Its place among the schema's features.
  std::size_t feature = 0;
  /// Seeds the hashes of its values. The ids just above it are its own.
  std::uint64_t key = 0;
  std::optional<NumericFeature> numeric{};
  bool linear = false;
  /// Whether each number is also a category, as a postcode or a product code is.
  bool exact = false;
};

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
  if (name.empty() || name == "id" || name == "unnamed: 0") return true;
  if (!name.ends_with("id")) return false;
  name.remove_suffix(2);
  const auto ends = {"_",    " ",     "-",       ".",        "user",
                     "item", "movie", "product", "customer", "passenger"};
  return std::any_of(ends.begin(), ends.end(),
                     [&](const char* end) { return name.ends_with(end); });
}

/// Data frames write the id 7 as 7.0 in a file where its column has a gap.
std::string_view without_zero_fraction(std::string_view cell) {
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  return cell;
}

bool never_repeats(std::vector<std::uint64_t>& hashes) {
  std::sort(hashes.begin(), hashes.end());
  return hashes.size() >= 50 && std::adjacent_find(hashes.begin(), hashes.end()) == hashes.end();
}

class TableParser final : public Parser {
 public:
  TableParser(const Schema& schema, Labels labels, const RowStore& sample, std::int64_t rows)
      : format_(schema.format), labels_(std::move(labels)) {
    std::vector<Values> values = collect(schema, sample);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string& name = schema.features[i];
      Column column{.feature = i, .key = hash_number(1, i)};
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
        batch.add_feature(hash_text(column.key, without_zero_fraction(cell)), 1);
      }
    }
    batch.end_example(layout.label_cell ? labels_.parse(cells[*layout.label_cell], row) : 0);
  }

  std::vector<std::string> notices() const override { return notices_; }

 private:
  std::vector<Values> collect(const Schema& schema, const RowStore& sample) {
    std::vector<Values> values(schema.features.size());
    if (format_ == Format::ratings) return values;
    const std::size_t columns = format_ == Format::criteo ? criteo_numbers : values.size();
    for (std::size_t i = 0; i < sample.size(); ++i) {
      const Row row = sample[i];
      const Cells cells = split_row(row, format_, splitter_);
      for (std::size_t j = 0; j < columns; ++j) {
        const std::string_view cell = cells[row.layout->feature_cells[j]];
        const auto number = parse_number(cell, row.layout->comma);
        if (number) values[j].numbers.push_back(*number);
        if (!number && is_missing(cell)) continue;
        values[j].hashes.push_back(hash_text(0, cell));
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
      if (!never_repeats(values.hashes)) return true;
      notices_.push_back(
          fmt::format("leaving out the column {}: its values never repeat", quote(name)));
      return false;
    }
    const NumericFeature& numeric = column.numeric.emplace(std::move(values.numbers), rows);
    column.linear = numeric.distinct() > 2;
    column.exact =
        whole && numeric.distinct() > 2 * numeric.buckets() && numeric.distinct() * 10 <= count;
    return true;
  }

  void add_number(const Column& column, const NumericFeature& numeric, std::string_view cell,
                  const Row& row, Batch& batch) const {
    if (const auto number = parse_number(cell, row.layout->comma)) {
      batch.add_feature(column.key + first_bucket_id + numeric.bucket(*number), 1);
      if (column.linear) batch.add_feature(column.key + linear_id, numeric.standard_score(*number));
      if (column.exact) {
        batch.add_feature(hash_number(column.key, std::bit_cast<std::uint64_t>(*number)), 1);
      }
    } else if (is_missing(cell)) {
      batch.add_feature(column.key + missing_id, 1);
    } else if (format_ == Format::criteo) {
      row.fail(fmt::format("field {} is {}, not a number", column.feature + 2, quote(cell)));
    } else {
      batch.add_feature(hash_text(column.key, cell), 1);
    }
  }

  Format format_;
  Labels labels_;
  std::vector<Column> columns_;
  std::vector<std::string> notices_;
  Splitter splitter_;
};

}  // namespace

std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const RowStore& sample, std::int64_t rows) {
  return std::make_unique<TableParser>(schema, labels, sample, rows);
}

}  // namespace gradsum::train
