#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "examples/train/data/dataset.h"
#include "examples/train/data/inputs.h"
#include "examples/train/data/labels.h"
#include "examples/train/data/parser.h"

namespace gradsum::train {

/// What decides the decimal mark of a file, beside its own numbers.
struct Notation {
  std::optional<Decimal> given{};
  // Of the first training file.
  std::string first_separator{};
  Decimal first_decimal = Decimal::unknown;
};

/// What has been learnt from the training data about reading rows.
struct Learnt {
  Schema schema{};
  Notation notation{};
  Labels::State labels{};
  Encoding encoding{};
  /// The mean number of features in an example, at least 1.
  double features = 1;
};

/// A job's data and the means to parse it. Every worker makes the same one, and nothing in it but
/// `test` and the notices depends on the test files.
struct Problem {
  Learnt learnt;
  Labels labels;
  std::unique_ptr<Parser> parser;
  /// Null where a finished model only scores.
  std::shared_ptr<const Dataset> train;
  /// Null without a test file.
  std::shared_ptr<const Dataset> test{};
  /// Whether the test rows can judge a model. Interactions always can.
  bool test_has_labels = false;
  /// Choices that the user may not expect.
  std::vector<std::string> notices{};
};

// All are collective.

/// Reads the training files, and learns how to parse them.
Problem read_problem(Worker& worker, const Inputs& inputs, const LayoutOptions& layout_options = {},
                     const LabelOptions& label_options = {});
/// Reads them as an earlier job did. There need be none. Where they are `new_rows` for that job's
/// model, its predictions may come to reach their labels.
Problem reread_problem(Worker& worker, const Inputs& inputs, Learnt learnt, bool new_rows = false);
/// The same data with the columns that may be codes read as categories, which it adds to the end of
/// the schema's. Absent if there are none.
std::optional<Problem> with_codes(Worker& worker, const Problem& problem);
/// With `placeholders`, a file most of whose labels the task does not have is one without labels.
void add_test_files(Worker& worker, const std::vector<Source>& sources, bool placeholders,
                    Problem& problem);

/// An even sample of about so many of a dataset's rows, or of as many as 64 MiB hold.
double sample_share(const Dataset& dataset, double rows_max);
bool is_sampled(std::int64_t row, double share);

}  // namespace gradsum::train
