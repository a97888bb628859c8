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

/// Calls visit(id, value) for each feature of the row that is not zero.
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
    if (*value != 0)
      visit(second ? hash_number(*first + 1, *second) : hash_number(0, *first), *value);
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
class LibsvmParser final : public Parser {
 public:
  LibsvmParser(Labels labels, const RowStore& sample, std::int64_t rows)
      : labels_(std::move(labels)) {
    std::unordered_map<std::uint64_t, std::vector<double>> seen;
    std::vector<double> all;
    for (std::size_t i = 0; i < sample.size(); ++i) {
      for_each_feature(sample[i], [&](std::uint64_t id, double value) {
        seen[id].push_back(value);
        all.push_back(value);
      });
    }
    usual_size_ = median_size(std::move(all));

    const double rows_for_each = static_cast<double>(rows) / static_cast<double>(sample.size());
    for (const auto& [id, values] : seen) {
      Encoding encoding{.size = median_size(values)};
      if (values.size() * 4 >= sample.size()) {
        const double having = rows_for_each * static_cast<double>(values.size());
        encoding.numeric = NumericFeature(values, static_cast<std::int64_t>(having));
      }
      // A rare feature's own size is trusted only when it is plainly in another unit.
      const double ratio = encoding.size / usual_size_;
      if (encoding.numeric.distinct() > 1 || ratio > 4 || ratio < 0.25) {
        encodings_.emplace(id, std::move(encoding));
      }
    }
  }

  void parse(const Row& row, Batch& batch) override {
    const double label = labels_.parse(label_text(row, Format::libsvm, splitter_), row);
    for_each_feature(row, [&](std::uint64_t id, double value) {
      const auto found = encodings_.find(id);
      if (found == encodings_.end()) {
        batch.add_feature(id, squash(value / usual_size_));
      } else if (const auto& numeric = found->second.numeric; numeric.distinct() > 1) {
        batch.add_feature(id + 1 + numeric.bucket(value), 1);
        if (numeric.distinct() > 2) batch.add_feature(id, numeric.standard_score(value));
      } else {
        batch.add_feature(id, squash(value / found->second.size));
      }
    });
    batch.end_example(label);
  }

 private:
  struct Encoding {
    double size = 1;
    NumericFeature numeric{};
  };

  Labels labels_;
  double usual_size_ = 1;
  std::unordered_map<std::uint64_t, Encoding> encodings_;
  Splitter splitter_;
};

}  // namespace

std::unique_ptr<Parser> make_libsvm_parser(const Labels& labels, const RowStore& sample,
                                           std::int64_t rows) {
  return std::make_unique<LibsvmParser>(labels, sample, rows);
}

}  // namespace gradsum::train
