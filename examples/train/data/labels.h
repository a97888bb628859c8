#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "examples/train/data/row_store.h"

namespace gradsum::train {

enum class Task : std::uint8_t { classification, regression, ranking };

std::string_view to_string(Task task);

struct LabelOptions {
  std::optional<Task> task{};
  /// The positive class. With more than two classes, all others are then negative.
  std::string positive{};
};

/// One spelling for the ways to write a label: "+1" and "1.0" give "1", and "Yes." gives "yes".
std::string class_name(std::string_view label, const Row& row);

/// Maps labels to targets, and a model's scores back to predictions. The target of a class is 0 or
/// 1. That of a number is standardised, so that one learning rate suits every scale.
class Labels {
 public:
  struct Class {
    std::string text{};
    std::optional<double> number{};
    std::int64_t count = 0;
    /// Of its rows together.
    double weight = 0;
    /// Its first row; only valid during construction.
    Row first{};
  };

  struct State {
    Task task = Task::classification;
    Class positive{};
    /// Absent if every other label is negative.
    std::optional<Class> negative{};
    float base_score = 0;
    double mean = 0;
    double scale = 1;
    /// The bounds of a regression's predictions.
    double low = 0;
    double high = 0;
    /// The mean weight of a training row, if rows have weights.
    std::optional<double> usual_weight{};
  };

  explicit Labels(State state) : state_(std::move(state)) {}
  /// Throws Error, with the place of a label that shows it, if the labels fit no task.
  Labels(const RowStore& sample, const Schema& schema, const LabelOptions& options);

  const State& state() const { return state_; }
  Task task() const { return state_.task; }
  /// As the training data or the user spelt it; empty for a regression.
  const std::string& positive() const { return state_.positive.text; }
  /// The score of the best constant prediction.
  float base_score() const { return state_.base_score; }
  /// The size in the label's units of one unit of a regression's target.
  double scale() const { return state_.scale; }

  /// Takes in a sample of further training rows: predictions may reach their labels, and their
  /// usual weight counts as 1. Throws Error if they have only one class.
  void extend(const RowStore& sample, Format format);

  /// Says why a regression was inferred from labels that could be classes; otherwise empty.
  const std::string& notice() const { return notice_; }

  /// 0, 1 or the number. Throws Error for a label that the task does not have.
  double parse(std::string_view label, const Row& row) const;
  /// Whether parse() takes it.
  bool accepts(std::string_view label, const Row& row) const;
  /// Relative to the usual one, so that one learning rate suits every scale. Throws Error unless it
  /// is a number of at least 0.
  float weight(std::string_view cell, const Row& row) const;
  float target(double label) const;
  /// The probability of the positive class, a number in the label's units, or for ranking the
  /// score.
  float prediction(float score) const;

 private:
  void fit_classes(std::vector<Class> classes, const std::string& positive);
  void fit_numbers(const std::vector<Class>& classes, bool bounded);

  State state_;
  std::string notice_;
};

}  // namespace gradsum::train
