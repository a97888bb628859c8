#include "examples/train/data/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "examples/train/data/codes.h"
#include "examples/train/data/notation.h"
#include "examples/train/data/random.h"

namespace gradsum::train {
namespace {

double mean_features(const Parser& parser, const RowStore& sample) {
  Splitter splitter;
  Batch batch;
  const std::size_t stride = sample.size() / 256 + 1;
  for (std::size_t i = 0; i < sample.size(); i += stride) parser.parse(sample[i], splitter, batch);
  return std::max(1.0, static_cast<double>(batch.ids.size()) / static_cast<double>(batch.size()));
}

RowStore top_rows(const Layout& layout) {
  RowStore rows;
  RecordReader reader(layout.source, layout.syntax, layout.begin, layout.source.size());
  while (rows.size() < 1000 && rows.bytes() < 1 << 20) {
    const auto record = reader.next();
    if (!record) break;
    rows.add({.text = record->text, .layout = &layout, .line = record->line});
  }
  return rows;
}

/// The schema that a file has to fit. A column that the model leaves out need not be there, so
/// another's name stands in for its own.
Schema needed_columns(const Learnt& learnt) {
  Schema schema = learnt.schema;
  const std::vector<Column>& kept = learnt.encoding.columns;
  for (std::size_t i = 0; !kept.empty() && i < schema.features.size(); ++i) {
    if (std::ranges::count(kept, i, &Column::feature) > 0) continue;
    schema.ignored.push_back(std::exchange(schema.features[i], schema.features[kept[0].feature]));
  }
  return schema;
}

Layout open_layout(const Source& source, const Learnt& learnt, bool for_test,
                   std::vector<std::string>& notices) {
  Layout layout = find_layout(source, needed_columns(learnt), for_test);
  if (!layout.notice.empty() && std::ranges::count(notices, layout.notice) == 0)
    notices.push_back(layout.notice);
  if (layout.decimal != Decimal::unknown) return layout;
  const Notation& notation = learnt.notation;
  const bool like_first = notation.first_separator == layout.syntax.separator;
  layout.decimal = notation.given
                       ? *notation.given
                       : find_decimal(layout, learnt.schema.format,
                                      like_first ? notation.first_decimal : Decimal::unknown);
  return layout;
}

std::unique_ptr<Dataset> index_files(Worker& worker, std::vector<Layout> layouts,
                                     std::vector<std::string>& notices) {
  auto dataset = std::make_unique<Dataset>(worker, std::move(layouts));
  notices.insert(notices.end(), dataset->notices().begin(), dataset->notices().end());
  return dataset;
}

/// It fills in the notation.
std::unique_ptr<Dataset> read_training_files(Worker& worker, const Inputs& inputs, Learnt& learnt,
                                             std::vector<std::string>& notices) {
  std::vector<Layout> layouts;
  for (const Source& source : inputs.train) {
    const Layout& layout = layouts.emplace_back(open_layout(source, learnt, false, notices));
    if (layouts.size() > 1) continue;
    learnt.notation.first_separator = layout.syntax.separator;
    learnt.notation.first_decimal = layout.decimal;
  }
  return layouts.empty() ? nullptr : index_files(worker, std::move(layouts), notices);
}

RowStore sample_rows(Worker& worker, const Dataset& dataset) {
  const double share = sample_share(dataset, 1 << 15);
  return dataset.gather(worker,
                        [&](std::int64_t row) { return row == 0 || is_sampled(row, share); });
}

/// Where the sample has one label, adds the first row that has another, however rare that is.
void add_second_class(Worker& worker, const Dataset& dataset, Format format, RowStore& sample) {
  const auto class_of = [format](const Row& row) {
    Splitter splitter;
    return class_name(target_of(row, format, splitter).label, row);
  };
  const std::string first = class_of(sample[0]);
  const auto differs = [&](const Row& row) { return class_of(row) != first; };
  for (std::size_t i = 1; i < sample.size(); ++i) {
    if (differs(sample[i])) return;
  }
  const RowStore others = dataset.gather(
      worker, [](std::int64_t /*row*/) { return true; }, differs);
  if (others.size() > 0) sample.add(others[0]);
}

Problem assemble(Learnt learnt, std::shared_ptr<const Dataset> train,
                 std::vector<std::string> notices) {
  const Labels labels(learnt.labels);
  auto parser = learnt.schema.format == Format::libsvm
                    ? make_libsvm_parser(labels, learnt.encoding)
                    : make_table_parser(learnt.schema, labels, learnt.encoding);
  return {.learnt = std::move(learnt),
          .labels = labels,
          .parser = std::move(parser),
          .train = std::move(train),
          .notices = std::move(notices)};
}

/// Whether libsvm rows start with a feature, which looks just like label:weight.
bool start_with_features(const RowStore& rows, const Labels& labels) {
  std::set<std::string_view> firsts;
  bool ascending = true;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::string_view text = rows[i].text;
    const std::string_view word = take_word(text);
    const std::string_view next = take_word(text);
    const std::string_view first = word.substr(0, word.find(':'));
    if (first == word) return false;
    if (word.find(':') != word.rfind(':') || !labels.accepts(first, rows[i])) return true;
    firsts.insert(first);
    ascending =
        ascending && parse_digits(first) >= 0 &&
        (next.empty() || parse_digits(first) < parse_digits(next.substr(0, next.find(':'))));
  }
  const bool weighted = labels.state().usual_weight.has_value();
  const bool classes = labels.task() == Task::classification;
  return ascending ? !(weighted && classes && firsts.size() > 1) : !(weighted || classes);
}

void drop_absent_labels(Layout& layout, const Problem& problem, bool placeholders,
                        std::vector<std::string>& notices) {
  if (!layout.label_cell) return;
  const Format format = problem.learnt.schema.format;
  const RowStore rows = top_rows(layout);
  if (format == Format::libsvm && start_with_features(rows, problem.labels)) {
    layout.starts_with_label = false;
    layout.label_cell.reset();
    return;
  }
  Splitter splitter;
  std::size_t strangers = 0;
  for (std::size_t i = 0; placeholders && i < rows.size(); ++i) {
    const std::string_view label = target_of(rows[i], format, splitter).label;
    if (problem.labels.accepts(label, rows[i]) || 2 * ++strangers <= rows.size()) continue;
    notices.push_back(fmt::format(
        "{}:{}: most labels here, such as {}, are none that training had, so they are not read",
        layout.source.name(), rows[i].line, quote(label)));
    layout.label_cell.reset();
    return;
  }
}

}  // namespace

double sample_share(const Dataset& dataset, double rows_max) {
  constexpr double bytes_max = 64 << 20;
  return std::min({1.0, rows_max / static_cast<double>(dataset.rows()),
                   bytes_max / static_cast<double>(dataset.bytes())});
}

bool is_sampled(std::int64_t row, double share) {
  return to_unit(hash_number(0, static_cast<std::uint64_t>(row))) < share;
}

Problem read_problem(Worker& worker, const Inputs& inputs, const LayoutOptions& layout_options,
                     const LabelOptions& label_options) {
  std::vector<std::string> notices = inputs.notices;
  LayoutOptions options = layout_options;
  options.interactions = label_options.task == Task::ranking;
  Learnt learnt{.schema = find_schema(inputs.train.at(0), options, notices),
                .notation = {.given = options.decimal}};
  const Schema& schema = learnt.schema;
  std::unique_ptr<Dataset> train = read_training_files(worker, inputs, learnt, notices);
  RowStore sample = sample_rows(worker, *train);
  if (!schema.interactions) add_second_class(worker, *train, schema.format, sample);

  const Labels labels(sample, schema, label_options);
  if (!labels.notice().empty()) notices.push_back(labels.notice());
  learnt.labels = labels.state();
  if (schema.format == Format::libsvm) {
    learnt.encoding = learn_libsvm(sample, train->rows());
    if (learnt.labels.usual_weight)
      notices.emplace_back("a first word such as 1:2.5 is read as label:weight");
  } else {
    learnt.encoding = learn_columns(schema, sample, train->rows(), notices);
  }
  Problem problem = assemble(std::move(learnt), std::move(train), std::move(notices));
  problem.learnt.features = mean_features(*problem.parser, sample);
  return problem;
}

Problem reread_problem(Worker& worker, const Inputs& inputs, Learnt learnt, bool new_rows) {
  std::vector<std::string> notices = inputs.notices;
  std::unique_ptr<Dataset> train = read_training_files(worker, inputs, learnt, notices);
  if (new_rows) {
    RowStore sample = sample_rows(worker, *train);
    Labels labels(learnt.labels);
    if (labels.task() == Task::classification)
      add_second_class(worker, *train, learnt.schema.format, sample);
    labels.extend(sample, learnt.schema.format);
    learnt.labels = labels.state();
    compare_spelling(learnt.schema, learnt.encoding, sample, notices);
    extend_columns(learnt.schema, sample, train->rows(), learnt.encoding, notices);
  }
  return assemble(std::move(learnt), std::move(train), std::move(notices));
}

std::optional<Problem> with_codes(Worker& worker, const Problem& problem) {
  if (std::ranges::none_of(problem.learnt.encoding.columns, &Column::linear)) return std::nullopt;
  const RowStore sample = sample_rows(worker, *problem.train);
  const std::vector<std::string> codes = possible_codes(problem, sample);
  if (codes.empty()) return std::nullopt;
  Learnt learnt = problem.learnt;
  learnt.schema.categorical.insert(learnt.schema.categorical.end(), codes.begin(), codes.end());
  std::vector<std::string> known_notices;
  learnt.encoding = learn_columns(learnt.schema, sample, problem.train->rows(), known_notices);
  Problem coded = assemble(std::move(learnt), problem.train, problem.notices);
  coded.learnt.features = mean_features(*coded.parser, sample);
  coded.test = problem.test;
  coded.test_has_labels = problem.test_has_labels;
  return coded;
}

void add_test_files(Worker& worker, const std::vector<Source>& sources, bool placeholders,
                    Problem& problem) {
  if (sources.empty()) return;
  const Learnt& learnt = problem.learnt;
  std::vector<Layout> layouts;
  problem.test_has_labels = true;
  for (const Source& source : sources) {
    Layout& layout = layouts.emplace_back(open_layout(source, learnt, true, problem.notices));
    drop_absent_labels(layout, problem, placeholders, problem.notices);
    if (!layout.label_cell && !learnt.schema.interactions) {
      problem.test_has_labels = false;
      layout.weight_cell.reset();
    }
  }
  compare_spelling(learnt.schema, learnt.encoding, top_rows(layouts.front()), problem.notices);
  problem.test = index_files(worker, std::move(layouts), problem.notices);
}

}  // namespace gradsum::train
