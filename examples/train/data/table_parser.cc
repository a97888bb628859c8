#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "examples/train/data/category.h"
#include "examples/train/data/parser.h"

namespace gradsum::train {
namespace {

// These follow a numeric column's key.
constexpr std::uint64_t missing_id = 0;
constexpr std::uint64_t linear_id = 1;
constexpr std::uint64_t first_bucket_id = 2;

class TableParser final : public Parser {
 public:
  TableParser(const Schema& schema, Labels labels, const Encoding& encoding)
      : format_(schema.format),
        labels_(std::move(labels)),
        columns_(encoding.columns),
        small_buckets_(columns_.size()) {
    for (const Column& column : columns_) {
      has_lists_ = has_lists_ || !column.list_separators.empty();
      features_max_ += 1 + (column.linear ? 1 : 0) + (column.exact ? 1 : 0);
      SmallBuckets& buckets = small_buckets_[column.field];
      for (std::size_t i = 0; column.numeric && i < buckets.size(); ++i) {
        buckets[i] = static_cast<std::uint8_t>(column.numeric->bucket(static_cast<double>(i)));
      }
    }
  }

  void parse(const Row& row, Splitter& splitter, Batch& batch) const override {
    const Layout& layout = *row.layout;
    const Cells cells = split_row(row, format_, splitter);
    // Room is made for the whole row at once, as growing three vectors for each feature is slow.
    std::size_t count = batch.ids.size();
    batch.resize_features(count + features_max_ + (has_lists_ ? row.text.size() / 2 : 0));
    std::int64_t* ids = batch.ids.data();
    float* values = batch.values.data();
    std::uint32_t* fields = batch.fields.data();
    visit_features(row, cells, [&](const FeatureName& name, float value) {
      ids[count] = static_cast<std::int64_t>(name.id);
      values[count] = value;
      fields[count++] = name.field;
    });
    batch.resize_features(count);
    batch.end_example(layout.label_cell ? labels_.parse(cells[*layout.label_cell], row) : 0,
                      layout.weight_cell ? labels_.weight(cells[*layout.weight_cell], row) : 1);
  }

  void name(const Row& row, Splitter& splitter, const NameVisitor& visit) const override {
    visit_features(row, split_row(row, format_, splitter),
                   [&](const FeatureName& name, float /*value*/) { visit(name); });
  }

  std::int64_t fields() const override { return std::ssize(columns_); }

 private:
  using Kind = FeatureName::Kind;
  /// The buckets of the integers from 0 up, which most numbers in click logs are.
  using SmallBuckets = std::array<std::uint8_t, 1024>;

  template <class Add>
  void visit_features(const Row& row, Cells cells, const Add& add) const {
    for (const Column& column : columns_) {
      const std::string_view cell = cells[row.layout->feature_cells[column.feature]];
      const auto add_category = [&](std::string_view text) {
        add({.id = hash_category(column.key, text), .field = column.field, .text = text}, 1);
      };
      if (column.numeric) {
        visit_number(column, *column.numeric, cell, row, add);
      } else if (!column.list_separators.empty()) {
        for_each_item(cell, column.list_separators, add_category);
      } else if (format_ == Format::ratings && cell.empty()) {
        row.fail(column.feature == 0 ? "the user is missing" : "the item is missing");
      } else {
        add_category(column.exact_digits ? without_zero_decimal(cell, row.layout->decimal) : cell);
      }
    }
  }

  template <class Add>
  void visit_number(const Column& column, const NumericFeature& numeric, std::string_view cell,
                    const Row& row, const Add& add) const {
    const std::uint64_t key = column.key;
    const std::uint32_t field = column.field;
    const SmallBuckets& buckets = small_buckets_[field];
    const std::int64_t digits = parse_digits(cell);
    const auto number = digits >= 0 ? static_cast<double>(digits) : row.number(cell);
    if (number) {
      const auto bucket = digits >= 0 && digits < std::ssize(buckets)
                              ? buckets[static_cast<std::size_t>(digits)]
                              : static_cast<std::uint8_t>(numeric.bucket(*number));
      add({.id = key + first_bucket_id + bucket,
           .field = field,
           .kind = Kind::bucket,
           .bucket = bucket},
          1);
      if (column.linear) {
        add({.id = key + linear_id, .field = field, .kind = Kind::score},
            numeric.standard_score(*number));
      }
      if (!column.exact) return;
      const std::uint64_t id = column.exact_digits && is_long_integer(cell)
                                   ? hash_category(key, cell)
                                   : hash_number(key, std::bit_cast<std::uint64_t>(*number));
      add({.id = id, .field = field, .kind = Kind::number, .text = cell}, 1);
    } else if (cell.empty() || is_missing(cell)) {
      add({.id = key + missing_id, .field = field, .kind = Kind::missing}, 1);
    } else if (format_ == Format::criteo) {
      row.fail(fmt::format("field {} is {}, not a number", column.feature + 2, quote(cell)));
    } else {
      add({.id = hash_text(key, cell), .field = field, .text = cell}, 1);
    }
  }

  Format format_;
  Labels labels_;
  std::vector<Column> columns_;
  std::vector<SmallBuckets> small_buckets_;
  bool has_lists_ = false;
  /// In a row whose lists have one item each.
  std::size_t features_max_ = 0;
};

}  // namespace

std::unique_ptr<Parser> make_table_parser(const Schema& schema, const Labels& labels,
                                          const Encoding& encoding) {
  return std::make_unique<TableParser>(schema, labels, encoding);
}

}  // namespace gradsum::train
