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
  /// Its index, or its field and index.
  std::string_view name;
};

/// Visits each feature of the row that is not zero.
template <class Visit>
void for_each_feature(const Row& row, Visit visit) {
  std::string_view text = row.text.substr(0, row.text.find('#'));
  if (row.layout->starts_with_label) take_word(text);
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
    const std::string_view name = word.substr(0, word.size() - rest.size() - 1);
    visit(second ? Feature{first, hash_number(*first + 1, *second), *value, name}
                 : Feature{std::nullopt, hash_number(0, *first), *value, name});
  }
}

double median_size(std::vector<double> values) {
  if (values.empty()) return 1;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end(),
                   [](double a, double b) { return std::abs(a) < std::abs(b); });
  return std::abs(*middle);
}

class LibsvmParser final : public Parser {
 public:
  LibsvmParser(Labels labels, Encoding encoding)
      : labels_(std::move(labels)), encoding_(std::move(encoding)) {}

  void parse(const Row& row, Splitter& splitter, Batch& batch) const override {
    double label = 0;
    float weight = 1;
    if (row.layout->label_cell) {
      const Target target = target_of(row, Format::libsvm, splitter);
      label = labels_.parse(target.label, row);
      weight = labels_.weight(target.weight.value_or("1"), row);
    }
    visit_features(row, [&](const FeatureName& name, float value) {
      batch.add_feature(name.field, name.id, value);
    });
    batch.end_example(label, weight);
  }

  void name(const Row& row, Splitter& /*splitter*/, const NameVisitor& visit) const override {
    visit_features(row, [&](const FeatureName& name, float /*value*/) { visit(name); });
  }

  std::int64_t fields() const override { return static_cast<std::int64_t>(encoding_.fields); }

 private:
  template <class Add>
  void visit_features(const Row& row, const Add& add) const {
    using Kind = FeatureName::Kind;
    for_each_feature(row, [&](const Feature& feature) {
      const auto field = static_cast<std::uint32_t>(feature.field.value_or(feature.id)) %
                         static_cast<std::uint32_t>(encoding_.fields);
      FeatureName name{.id = feature.id, .field = field, .kind = Kind::value, .text = feature.name};
      const auto found = encoding_.special.find(feature.id);
      if (found == encoding_.special.end()) {
        add(name, squash(feature.value / encoding_.usual_size));
      } else if (const auto& numeric = found->second.numeric; numeric.distinct() > 1) {
        const auto bucket = static_cast<std::uint8_t>(numeric.bucket(feature.value));
        add({.id = feature.id + 1 + bucket,
             .field = field,
             .kind = Kind::bucket,
             .bucket = bucket,
             .text = feature.name},
            1);
        name.kind = Kind::score;
        if (numeric.distinct() > 2) add(name, numeric.standard_score(feature.value));
      } else {
        add(name, squash(feature.value / found->second.size));
      }
    });
  }

  Labels labels_;
  Encoding encoding_;
};

}  // namespace

// A feature that many rows have, with many values, is a column of a table and is encoded as one.
// The others, such as indicators and word counts, are only brought to a size near 1. Where rows
// name no fields, each index is hashed to one of about as many as a row has features.
Encoding learn_libsvm(const RowStore& sample, std::int64_t rows) {
  constexpr std::uint64_t fields_max = 128;
  constexpr std::uint64_t hashed_fields_max = 16;
  Encoding encoding;
  std::unordered_map<std::uint64_t, std::vector<double>> seen;
  std::vector<double> all;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    for_each_feature(sample[i], [&](const Feature& feature) {
      seen[feature.id].push_back(feature.value);
      all.push_back(feature.value);
      if (feature.field) {
        encoding.fields = std::max(encoding.fields, std::min(*feature.field, fields_max - 1) + 1);
      }
    });
  }
  if (encoding.fields == 0) {
    encoding.fields = std::clamp<std::uint64_t>(all.size() / sample.size(), 1, hashed_fields_max);
  }
  encoding.usual_size = median_size(std::move(all));

  const double rows_for_each = static_cast<double>(rows) / static_cast<double>(sample.size());
  for (const auto& [id, values] : seen) {
    SpecialFeature special{.size = median_size(values)};
    if (values.size() * 4 >= sample.size()) {
      const double having = rows_for_each * static_cast<double>(values.size());
      special.numeric = NumericFeature(values, static_cast<std::int64_t>(having));
    }
    // A rare feature's own size is trusted only when it is plainly in another unit.
    const double ratio = special.size / encoding.usual_size;
    if (special.numeric.distinct() > 1 || ratio > 4 || ratio < 0.25) {
      encoding.special.emplace(id, std::move(special));
    }
  }
  return encoding;
}

std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const Encoding& encoding) {
  return std::make_unique<LibsvmParser>(labels, encoding);
}

}  // namespace gradsum::train
