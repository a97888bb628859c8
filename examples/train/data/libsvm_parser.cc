#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "examples/train/data/numeric.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

/// Removes "digits:" from the front of `word`.
std::optional<std::uint64_t> take_index(std::string_view& word) {
  std::uint64_t index = 0;
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, index);
  if (error != std::errc{} || stop == end || *stop != ':') return std::nullopt;
  word = {stop + 1, end};
  return index;
}

struct Feature {
  /// Only libffm has it.
  std::optional<std::uint64_t> field;
  std::uint64_t id;
  double value;
};

/// Visits each feature of the row that is not zero.
template <class Visit>
void for_each_feature(const Row& row, Visit visit) {
  std::string_view text = row.text.substr(0, row.text.find('#'));
  take_word(text);
  for (auto word = take_word(text); !word.empty(); word = take_word(text)) {
    if (word.starts_with("qid:")) continue;
    std::string_view rest = word;
    const auto first = take_index(rest);
    const auto second = take_index(rest);
    const auto value = parse_number(rest);
    if (!first || !value) {
      row.fail(fmt::format(
          "expected index:value or field:index:value with a finite value, found {}", quote(word)));
    }
    if (*value == 0) continue;
    visit(second ? Feature{first, hash_number(*first + 1, *second), *value}
                 : Feature{std::nullopt, hash_number(0, *first), *value});
  }
}

double median_size(std::vector<double> values) {
  if (values.empty()) return 1;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end(),
                   [](double a, double b) { return std::abs(a) < std::abs(b); });
  return std::abs(*middle);
}

/// A feature that many rows have, with many values, is a column of a table and is encoded as one.
/// The others, such as indicators and word counts, are only brought to a size near 1.
/// Where rows name no fields, each index is hashed to one of about as many as a row has features.
class LibsvmParser final : public Parser {
 public:
  LibsvmParser(Labels labels, const RowStore& sample, std::int64_t rows)
      : labels_(std::move(labels)) {
    std::unordered_map<std::uint64_t, std::vector<double>> seen;
    std::vector<double> all;
    for (std::size_t i = 0; i < sample.size(); ++i) {
      for_each_feature(sample[i], [&](const Feature& feature) {
        seen[feature.id].push_back(feature.value);
        all.push_back(feature.value);
        if (feature.field)
          encoding_.fields =
              std::max(encoding_.fields, std::min(*feature.field, fields_max - 1) + 1);
      });
    }
    if (encoding_.fields == 0)
      encoding_.fields =
          std::clamp<std::uint64_t>(all.size() / sample.size(), 1, hashed_fields_max);
    encoding_.usual_size = median_size(std::move(all));

    const double rows_for_each = static_cast<double>(rows) / static_cast<double>(sample.size());
    for (const auto& [id, values] : seen) {
      SpecialFeature special{.size = median_size(values)};
      if (values.size() * 4 >= sample.size()) {
        const double having = rows_for_each * static_cast<double>(values.size());
        special.numeric = NumericFeature(values, static_cast<std::int64_t>(having));
      }
      // A rare feature's own size is trusted only when it is plainly in another unit.
      const double ratio = special.size / encoding_.usual_size;
      if (special.numeric.distinct() > 1 || ratio > 4 || ratio < 0.25) {
        encoding_.special.emplace(id, std::move(special));
      }
    }
  }

  LibsvmParser(Labels labels, Encoding encoding)
      : labels_(std::move(labels)), encoding_(std::move(encoding)) {}

  void parse(const Row& row, Batch& batch) override {
    const double label = labels_.parse(label_text(row, Format::libsvm, splitter_), row);
    for_each_feature(row, [&](const Feature& feature) {
      const std::uint64_t id = feature.id;
      const double value = feature.value;
      const auto field = static_cast<std::uint32_t>(feature.field.value_or(id)) %
                         static_cast<std::uint32_t>(encoding_.fields);
      const auto found = encoding_.special.find(id);
      if (found == encoding_.special.end()) {
        batch.add_feature(field, id, squash(value / encoding_.usual_size));
      } else if (const auto& numeric = found->second.numeric; numeric.distinct() > 1) {
        batch.add_feature(field, id + 1 + numeric.bucket(value), 1);
        if (numeric.distinct() > 2) batch.add_feature(field, id, numeric.standard_score(value));
      } else {
        batch.add_feature(field, id, squash(value / found->second.size));
      }
    });
    batch.end_example(label);
  }

  std::int64_t fields() const override { return static_cast<std::int64_t>(encoding_.fields); }
  Encoding encoding() const override { return encoding_; }

 private:
  static constexpr std::uint64_t fields_max = 128;
  static constexpr std::uint64_t hashed_fields_max = 16;

  Labels labels_;
  Encoding encoding_;
  Splitter splitter_;
};

}  // namespace

std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const RowStore& sample,
                                           std::int64_t rows) {
  return std::make_unique<LibsvmParser>(labels, sample, rows);
}

std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const Encoding& encoding) {
  return std::make_unique<LibsvmParser>(labels, encoding);
}

}  // namespace gradsum::train
