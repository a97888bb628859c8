#include "examples/train/data/labels.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

namespace gradsum::train {
namespace {

using Class = Labels::Class;

constexpr double label_max = std::numeric_limits<float>::max();

std::string_view without_full_stop(std::string_view label) {
  if (label.ends_with('.')) label.remove_suffix(1);
  return label;
}

/// "none" is a marker in a column of numbers, but a fair name for a class.
void require_present(std::string_view label, const Row& row) {
  if (is_missing(label) && label != "-" && !equal_ignoring_case(label, "none")) {
    row.fail(fmt::format("the label is missing: {}", quote(label)));
  }
}

/// `number`, or else 1 and 0 for true and false, as a data frame writes a column of those.
std::optional<double> or_truth(std::optional<double> number, std::string_view text) {
  if (number) return number;
  if (equal_ignoring_case(text, "true")) return 1;
  return equal_ignoring_case(text, "false") ? std::optional(0.0) : std::nullopt;
}

double parse_weight(std::string_view cell, const Row& row) {
  const auto number = or_truth(row.number(cell), cell);
  if (number && *number >= 0 && *number <= label_max) return *number;
  row.fail(fmt::format("the weight {} is not a number from 0 to {:.2g}", quote(cell), label_max));
}

std::optional<double> mean_weight(const RowStore& sample, Format format) {
  if (format != Format::libsvm && !sample[0].layout->weight_cell) return std::nullopt;
  Splitter splitter;
  double sum = 0;
  bool any = false;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const auto weight = target_of(sample[i], format, splitter).weight;
    sum += weight ? parse_weight(*weight, sample[i]) : 1;
    any = any || weight;
  }
  if (sum == 0) sample[0].layout->source.fail("every weight is 0");
  return any ? std::optional(sum / static_cast<double>(sample.size())) : std::nullopt;
}

bool matches(const Class& known, std::string_view label, std::optional<double> number) {
  const std::optional<double> own = or_truth(known.number, known.text);
  if (own && !is_long_integer(known.text) && (known.number || number))
    return own == or_truth(number, label);
  return equal_ignoring_case(without_full_stop(known.text), without_full_stop(label));
}

/// The distinct labels, the commonest first.
std::vector<Class> count_classes(const RowStore& sample, Format format) {
  std::map<std::string, std::size_t> places;
  std::vector<Class> classes;
  Splitter splitter;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Row row = sample[i];
    const auto [label, weight] = target_of(row, format, splitter);
    require_present(label, row);
    const auto [place, added] = places.try_emplace(class_name(label, row), classes.size());
    if (added) {
      classes.push_back({.text = std::string(label), .number = row.number(label), .first = row});
    }
    ++classes[place->second].count;
    classes[place->second].weight += weight ? parse_weight(*weight, row) : 1;
  }
  std::stable_sort(classes.begin(), classes.end(),
                   [](const Class& a, const Class& b) { return a.count > b.count; });
  return classes;
}

/// Whether numbers look like the codes of classes: a few integers that count up from -1, 0 or 1.
bool are_codes(const std::vector<Class>& classes) {
  double low = label_max;
  for (const Class& known : classes) {
    const double number = known.number.value_or(0);
    if (number != std::floor(number) || number > 10) return false;
    low = std::min(low, number);
  }
  return std::abs(low) <= 1;
}

bool all_numbers(const std::vector<Class>& classes) {
  return std::ranges::all_of(classes, [](const Class& known) { return known.number.has_value(); });
}

/// Whether the labels are all of the integers from 0 or 1 up to some other.
bool count_up(const std::vector<Class>& classes) {
  std::vector<double> numbers;
  numbers.reserve(classes.size());
  for (const Class& known : classes) numbers.push_back(known.number.value_or(-1));
  std::ranges::sort(numbers);
  return (numbers.front() == 0 || numbers.front() == 1) &&
         std::ranges::adjacent_find(numbers, [](double a, double b) { return b != a + 1; }) ==
             numbers.end();
}

/// Whether libsvm rows have at most three features each, as libfm's ratings do.
bool are_narrow(const RowStore& sample) {
  for (std::size_t i = 0; i < sample.size(); ++i) {
    std::string_view text = sample[i].text.substr(0, sample[i].text.find('#'));
    take_word(text);
    int features = 0;
    for (auto word = take_word(text); !word.empty(); word = take_word(text)) {
      if (!word.starts_with("qid:") && ++features > 3) return false;
    }
  }
  return true;
}

Task infer_task(const std::vector<Class>& classes, const RowStore& sample, const Schema& schema,
                const LabelOptions& options) {
  if (options.task) return *options.task;
  if (!options.positive.empty() || schema.format == Format::criteo) return Task::classification;
  if (schema.format == Format::ratings) return Task::regression;
  if (classes.size() <= 2 || !classes.front().number) return Task::classification;
  if (schema.label.find("rating") != std::string::npos) return Task::regression;
  // A stray value among two classes is a fault to report, and no reason to change the task.
  std::int64_t others = 0;
  for (std::size_t i = 2; i < classes.size(); ++i) others += classes[i].count;
  const bool stray = others * 20 < classes[1].count;
  if (stray) return Task::classification;
  if (schema.format == Format::libsvm && all_numbers(classes) && are_narrow(sample)) {
    return Task::regression;
  }
  return are_codes(classes) ? Task::classification : Task::regression;
}

[[noreturn]] void fail_many_classes(const std::vector<Class>& classes) {
  const Class& rarest = classes.back();
  rarest.first.fail(fmt::format(
      "the label {} is neither {} nor {}, and more than two classes are not supported (found {}); "
      "give --positive to set one against the rest{}",
      quote(rarest.text), quote(classes[0].text), quote(classes[1].text), classes.size(),
      rarest.number ? ", or --task regression if they are amounts" : ""));
}

/// Whether the rarer of two classes is the positive one.
bool rarer_is_positive(const Class& commoner, const Class& rarer) {
  if (commoner.number && rarer.number)
    return std::tie(rarer.number, rarer.text) > std::tie(commoner.number, commoner.text);
  constexpr std::array<std::string_view, 7> words = {"yes", "y",        "true", "t",
                                                     "pos", "positive", "+"};
  const std::string name = class_name(commoner.text, commoner.first);
  return std::find(words.begin(), words.end(), name) == words.end();
}

}  // namespace

std::string_view to_string(Task task) {
  constexpr std::array<std::string_view, 3> names = {"classification", "regression", "ranking"};
  return names.at(static_cast<std::size_t>(task));
}

std::string class_name(std::string_view label, const Row& row) {
  // Adding 0 turns -0 into 0.
  const auto number = row.number(label);
  if (number && !is_long_integer(label)) return fmt::to_string(*number + 0.0);
  return lower_case(without_full_stop(label));
}

Labels::Labels(const RowStore& sample, const Schema& schema, const LabelOptions& options)
    : state_{.task = Task::ranking,
             .low = -label_max,
             .high = label_max,
             .usual_weight = mean_weight(sample, schema.format)} {
  if (options.task == Task::ranking) {
    if (!options.positive.empty()) throw Error("--positive names a class, and ranking has none");
    return;
  }
  std::vector<Class> classes = count_classes(sample, schema.format);
  if (classes.size() == 1) {
    sample[0].layout->source.fail(
        fmt::format("every label is {}, and two classes are needed, or amounts that differ; to "
                    "learn from users "
                    "and items alone, give --task ranking",
                    quote(classes[0].text)));
  }
  state_.task = infer_task(classes, sample, schema, options);
  const bool guessed = !options.task && schema.format != Format::ratings;
  if (guessed && state_.task == Task::regression && (are_codes(classes) || count_up(classes))) {
    notice_ = fmt::format(
        "the labels are {} different integers, read as amounts for a regression; if they are "
        "classes, give --positive to set one against the rest",
        classes.size());
  }
  if (state_.task == Task::classification) {
    fit_classes(std::move(classes), options.positive);
  } else if (options.positive.empty()) {
    fit_numbers(classes, schema.format == Format::ratings);
  } else {
    throw Error("--positive names a class, and a regression has none");
  }
}

void Labels::fit_classes(std::vector<Class> classes, const std::string& positive) {
  const Source& source = classes.front().first.layout->source;
  auto chosen = classes.begin();
  if (positive.empty()) {
    if (classes.size() > 2) fail_many_classes(classes);
    if (rarer_is_positive(classes[0], classes[1])) ++chosen;
  } else {
    chosen = std::find_if(classes.begin(), classes.end(), [&](const Class& known) {
      return matches(known, positive, parse_number(positive));
    });
    if (chosen == classes.end()) {
      source.fail(fmt::format("--positive names {}, but the labels are such as {} and {}",
                              quote(positive), quote(classes[0].text), quote(classes[1].text)));
    }
  }
  state_.positive = *chosen;
  classes.erase(chosen);
  if (classes.size() == 1) state_.negative = classes.front();

  double negatives = 0;
  for (const Class& known : classes) negatives += known.weight;
  if (negatives == 0 || state_.positive.weight == 0)
    source.fail("all rows of one class have a weight of 0");
  state_.base_score = static_cast<float>(std::log(state_.positive.weight / negatives));
}

void Labels::fit_numbers(const std::vector<Class>& classes, bool bounded) {
  double rows = 0;
  double sum = 0;
  double low = label_max;
  double high = -label_max;
  for (const Class& known : classes) {
    const double number = parse(known.text, known.first);
    rows += known.weight;
    sum += known.weight * number;
    low = std::min(low, number);
    high = std::max(high, number);
  }
  state_.mean = sum / rows;
  double squares = 0;
  for (const Class& known : classes) {
    squares += known.weight * std::pow(known.number.value_or(0) - state_.mean, 2);
  }
  if (squares > 0) state_.scale = std::sqrt(squares / rows);
  if (bounded) {
    state_.low = low;
    state_.high = high;
  }
}

void Labels::extend(const RowStore& sample, Format format) {
  state_.usual_weight = mean_weight(sample, format);
  if (state_.task == Task::classification) {
    if (const std::vector<Class> classes = count_classes(sample, format); classes.size() == 1) {
      sample[0].layout->source.fail(fmt::format(
          "every label is {}, which would undo the model; add files that have the other class",
          quote(classes[0].text)));
    }
  }
  if (state_.task != Task::regression) return;
  Splitter splitter;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const double label = parse(target_of(sample[i], format, splitter).label, sample[i]);
    state_.low = std::min(state_.low, label);
    state_.high = std::max(state_.high, label);
  }
}

double Labels::parse(std::string_view label, const Row& row) const {
  const auto number = row.number(label);
  if (state_.task == Task::regression) {
    if (number && std::abs(*number) <= label_max) return *number;
    row.fail(fmt::format("the label {} is {}", quote(label),
                         number ? "too large for float32" : "not a number"));
  }
  if (matches(state_.positive, label, number)) return 1;
  if (state_.negative && matches(*state_.negative, label, number)) return 0;
  require_present(label, row);
  if (!state_.negative) return 0;
  row.fail(fmt::format("the label {} is neither {} nor {}", quote(label),
                       quote(state_.negative->text), quote(state_.positive.text)));
}

bool Labels::accepts(std::string_view label, const Row& row) const {
  try {
    parse(label, row);
    return true;
  } catch (const Error&) {
    return false;
  }
}

float Labels::weight(std::string_view cell, const Row& row) const {
  const double weight = parse_weight(cell, row) / state_.usual_weight.value_or(1);
  constexpr double weight_max = 1e9;
  if (weight <= weight_max) return static_cast<float>(weight);
  row.fail(fmt::format("the weight {} is over {:g} times the usual one", quote(cell), weight_max));
}

float Labels::target(double label) const {
  // The sample may have missed an outlier, which must not overflow a gradient.
  return static_cast<float>(std::clamp((label - state_.mean) / state_.scale, -1e3, 1e3));
}

float Labels::prediction(float score) const {
  if (state_.task == Task::classification)
    return static_cast<float>(1 / (1 + std::exp(-double{score})));
  return static_cast<float>(
      std::clamp(state_.mean + state_.scale * score, state_.low, state_.high));
}

}  // namespace gradsum::train
