#include "examples/train/data/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "examples/train/data/notation.h"
#include "examples/train/data/random.h"
#include "examples/train/data/sample.h"

namespace gradsum::train {
namespace {

double mean_features(Parser& parser, const RowStore& sample) {
  Batch batch;
  const std::size_t stride = sample.size() / 256 + 1;
  for (std::size_t i = 0; i < sample.size(); i += stride) parser.parse(sample[i], batch);
  return std::max(1.0, static_cast<double>(batch.ids.size()) / static_cast<double>(batch.size()));
}

RowStore top_rows(const Dataset& dataset) {
  RowStore rows;
  dataset.read_chunk(0, [&](const Row& row, std::int64_t /*number*/) { rows.add(row); });
  return rows;
}

/// Whether a quoted cell joins lines that each have enough cells to be a row.
bool joins_rows(const Row& row) {
  const Syntax& syntax = row.layout->syntax;
  if (row.text.find(syntax.newline) == std::string_view::npos) return false;
  for (std::string_view rest = row.text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find(syntax.newline));
    const auto cells = static_cast<std::size_t>(1 + std::ranges::count(line, syntax.separator[0]));
    if (cells < row.layout->cell_count) return false;
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return true;
}

/// Notes the first place in each file where its rows may not be those that the user counts.
class RowWatch {
 public:
  explicit RowWatch(std::vector<std::string>& notices) : notices_(notices) {}

  void offer(const Row& row) {
    const Syntax& syntax = row.layout->syntax;
    if (joins_rows(row)) {
      note(row, "a quote joins lines that look like rows into one row; check for a stray quote");
    }
    const auto is_filler = [&](char c) {
      return is_space(c) || c == '"' || c == syntax.separator[0];
    };
    if (syntax.empty_rows && std::ranges::all_of(row.text, is_filler)) {
      note(row, "every cell is empty; such rows get a prediction too");
    }
  }

 private:
  void note(const Row& row, std::string_view cause) {
    const std::string& file = row.layout->source.name();
    if (!noted_.emplace(file, cause).second) return;
    notices_.push_back(fmt::format("{}:{}: {}", file, row.line, cause));
  }

  std::vector<std::string>& notices_;
  std::set<std::pair<std::string, std::string>> noted_;
};

Layout with_decimal(Layout layout, Format format, const Notation& notation) {
  if (layout.decimal != Decimal::unknown) return layout;
  const bool like_first = notation.first_separator == layout.syntax.separator;
  layout.decimal =
      notation.given
          ? *notation.given
          : find_decimal(layout, format, like_first ? notation.first_decimal : Decimal::unknown);
  return layout;
}

std::uint64_t hash_layout(std::uint64_t hash, const Layout& layout) {
  for (const std::size_t cell : layout.feature_cells) hash = hash_number(hash, cell);
  hash = hash_number(hash, layout.label_cell.value_or(0));
  // The size decides the chunks, and so the order of the rows.
  return hash_number(hash, static_cast<std::uint64_t>(layout.source.size()));
}

struct Files {
  std::unique_ptr<Dataset> train;
  std::uint64_t fingerprint = 0;
  std::unique_ptr<Dataset> test;
  bool test_has_labels = false;
};

/// Reads the files through once. It fills in `notation`, and offers training rows to `sample`.
Files read_files(const Inputs& inputs, const Schema& schema, Notation& notation, Sample* sample,
                 std::vector<std::string>& notices) {
  Files files;
  RowWatch watch(notices);
  std::vector<Layout> layouts;
  for (const Source& source : inputs.train) {
    const Layout& layout =
        layouts.emplace_back(with_decimal(find_layout(source, schema), schema.format, notation));
    if (!layout.label_cell) {
      source.fail(fmt::format("the header lacks the label column {}", quote(schema.label)));
    }
    if (layouts.size() == 1) {
      notation.first_separator = layout.syntax.separator;
      notation.first_decimal = layout.decimal;
    }
    files.fingerprint = hash_layout(files.fingerprint, layout);
  }
  if (inputs.test) {
    const Layout layout =
        with_decimal(find_test_layout(*inputs.test, schema), schema.format, notation);
    files.test_has_labels = layout.label_cell.has_value();
    files.test = std::make_unique<Dataset>(
        std::vector{layout}, [&](const Row& row, std::int64_t /*number*/) { watch.offer(row); });
  }
  if (layouts.empty()) return files;
  files.train =
      std::make_unique<Dataset>(std::move(layouts), [&](const Row& row, std::int64_t number) {
        watch.offer(row);
        if (sample != nullptr) sample->offer(row, number);
        files.fingerprint = hash_text(files.fingerprint, row.text);
      });
  return files;
}

Problem assemble(Files files, const Learnt& learnt, std::unique_ptr<Parser> parser,
                 std::vector<std::string> notices) {
  if (files.test) parser->inspect(top_rows(*files.test));
  for (const std::string& notice : parser->notices()) notices.push_back(notice);
  return {.schema = learnt.schema,
          .notation = learnt.notation,
          .train = std::move(files.train),
          .fingerprint = files.fingerprint,
          .test = std::move(files.test),
          .test_has_labels = files.test_has_labels,
          .labels = Labels(learnt.labels),
          .parser = std::move(parser),
          .features = learnt.features,
          .notices = std::move(notices)};
}

}  // namespace

Problem read_problem(const Inputs& inputs, const LayoutOptions& layout_options,
                     const LabelOptions& label_options) {
  Learnt learnt{.schema = find_schema(inputs.train.at(0), layout_options),
                .notation = {.given = layout_options.decimal}};
  const Schema& schema = learnt.schema;
  std::vector<std::string> notices;
  if (!layout_options.format && schema.format == Format::ratings && schema.label.empty()) {
    notices.push_back(
        fmt::format("{} has no header, so its columns are read as user, item and rating; if they "
                    "are not, add a header and give --label",
                    inputs.train[0].name()));
  }
  Sample sample(schema.format);
  Files files = read_files(inputs, schema, learnt.notation, &sample, notices);
  const Labels labels(sample.rows(), schema, label_options);
  auto parser = schema.format == Format::libsvm
                    ? make_libsvm_parser(labels, sample.rows(), files.train->rows())
                    : make_table_parser(schema, labels, sample.rows(), files.train->rows());
  learnt.labels = labels.state();
  learnt.features = mean_features(*parser, sample.rows());
  if (!labels.notice().empty()) notices.push_back(labels.notice());
  return assemble(std::move(files), learnt, std::move(parser), std::move(notices));
}

Learnt learnt_from(const Problem& problem) {
  return {.schema = problem.schema,
          .notation = problem.notation,
          .labels = problem.labels.state(),
          .encoding = problem.parser->encoding(),
          .features = problem.features};
}

Problem reread_problem(const Inputs& inputs, const Learnt& learnt) {
  std::vector<std::string> notices;
  Notation notation = learnt.notation;
  Files files = read_files(inputs, learnt.schema, notation, nullptr, notices);
  const Labels labels(learnt.labels);
  auto parser = learnt.schema.format == Format::libsvm
                    ? make_libsvm_parser(labels, learnt.encoding)
                    : make_table_parser(learnt.schema, labels, learnt.encoding);
  return assemble(std::move(files), learnt, std::move(parser), std::move(notices));
}

}  // namespace gradsum::train
