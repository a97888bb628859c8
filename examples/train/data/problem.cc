#include "examples/train/data/problem.h"

#include <fmt/format.h>

#include <algorithm>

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

}  // namespace

Problem read_problem(const Inputs& inputs, const LayoutOptions& layout_options,
                     const LabelOptions& label_options) {
  const Schema schema = find_schema(inputs.train.at(0), layout_options);
  std::vector<Layout> layouts;
  const auto layout_of = [&](const Source& source) {
    Layout layout = find_layout(source, schema);
    if (layout.decimal != Decimal::unknown) return layout;
    const bool like_first =
        !layouts.empty() && layouts[0].syntax.separator == layout.syntax.separator;
    const Decimal usual = like_first ? layouts[0].decimal : Decimal::unknown;
    layout.decimal = layout_options.decimal ? *layout_options.decimal
                                            : find_decimal(layout, schema.format, usual);
    return layout;
  };
  for (const Source& source : inputs.train) {
    layouts.push_back(layout_of(source));
    if (!layouts.back().label_cell) {
      source.fail(fmt::format("the header lacks the label column {}", quote(schema.label)));
    }
  }
  std::unique_ptr<Dataset> test;
  bool test_has_labels = false;
  if (inputs.test) {
    const Layout layout = layout_of(*inputs.test);
    test_has_labels = layout.label_cell.has_value();
    test = std::make_unique<Dataset>(std::vector{layout});
  }

  Sample sample(schema.format);
  auto train = std::make_unique<Dataset>(
      std::move(layouts), [&](const Row& row, std::int64_t number) { sample.offer(row, number); });
  Labels labels(sample.rows(), schema, label_options);
  auto parser = schema.format == Format::libsvm
                    ? make_libsvm_parser(labels, sample.rows(), train->rows())
                    : make_table_parser(schema, labels, sample.rows(), train->rows());
  if (test) parser->inspect(top_rows(*test));
  const double features = mean_features(*parser, sample.rows());
  return {.format = schema.format,
          .train = std::move(train),
          .test = std::move(test),
          .test_has_labels = test_has_labels,
          .labels = std::move(labels),
          .parser = std::move(parser),
          .features = features};
}

}  // namespace gradsum::train
