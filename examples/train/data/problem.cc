#include "examples/train/data/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "examples/train/data/notation.h"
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

}  // namespace

Problem read_problem(const Inputs& inputs, const LayoutOptions& layout_options,
                     const LabelOptions& label_options) {
  const Schema schema = find_schema(inputs.train.at(0), layout_options);
  std::vector<std::string> notices;
  if (!layout_options.format && schema.format == Format::ratings && schema.label.empty()) {
    notices.push_back(
        fmt::format("{} has no header, so its columns are read as user, item and rating; if they "
                    "are not, add a header and give --label",
                    inputs.train[0].name()));
  }
  RowWatch watch(notices);
  std::vector<Layout> layouts;
  const auto with_decimal = [&](Layout layout) {
    if (layout.decimal != Decimal::unknown) return layout;
    const bool like_first =
        !layouts.empty() && layouts[0].syntax.separator == layout.syntax.separator;
    const Decimal usual = like_first ? layouts[0].decimal : Decimal::unknown;
    layout.decimal = layout_options.decimal ? *layout_options.decimal
                                            : find_decimal(layout, schema.format, usual);
    return layout;
  };
  for (const Source& source : inputs.train) {
    layouts.push_back(with_decimal(find_layout(source, schema)));
    if (!layouts.back().label_cell) {
      source.fail(fmt::format("the header lacks the label column {}", quote(schema.label)));
    }
  }
  std::unique_ptr<Dataset> test;
  bool test_has_labels = false;
  if (inputs.test) {
    const Layout layout = with_decimal(find_test_layout(*inputs.test, schema));
    test_has_labels = layout.label_cell.has_value();
    test = std::make_unique<Dataset>(
        std::vector{layout}, [&](const Row& row, std::int64_t /*number*/) { watch.offer(row); });
  }

  Sample sample(schema.format);
  auto train =
      std::make_unique<Dataset>(std::move(layouts), [&](const Row& row, std::int64_t number) {
        watch.offer(row);
        sample.offer(row, number);
      });
  Labels labels(sample.rows(), schema, label_options);
  auto parser = schema.format == Format::libsvm
                    ? make_libsvm_parser(labels, sample.rows(), train->rows())
                    : make_table_parser(schema, labels, sample.rows(), train->rows());
  if (test) parser->inspect(top_rows(*test));
  const double features = mean_features(*parser, sample.rows());
  if (!labels.notice().empty()) notices.push_back(labels.notice());
  for (const std::string& notice : parser->notices()) notices.push_back(notice);
  return {.format = schema.format,
          .train = std::move(train),
          .test = std::move(test),
          .test_has_labels = test_has_labels,
          .labels = std::move(labels),
          .parser = std::move(parser),
          .features = features,
          .label = schema.label,
          .notices = std::move(notices)};
}

}  // namespace gradsum::train
