#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "examples/train/data/dataset.h"
#include "examples/train/data/labels.h"
#include "examples/train/data/parser.h"
#include "examples/train/data/source.h"

namespace gradsum::train {

struct Inputs {
  std::vector<Source> train{};
  std::optional<Source> test{};
};

/// What decides the decimal mark of a file, beside its own numbers.
struct Notation {
  std::optional<Decimal> given{};
  // Of the first training file.
  std::string first_separator{};
  Decimal first_decimal = Decimal::unknown;
};

/// A job's data and the means to parse it. Every worker makes the same one, and nothing in it but
/// `test` and the notices depends on the test file.
struct Problem {
  Schema schema;
  Notation notation;
  /// Null where a finished model only scores.
  std::unique_ptr<Dataset> train;
  /// A hash of all in the training files that training depends on.
  std::uint64_t fingerprint;
  /// Null without a test file.
  std::unique_ptr<Dataset> test;
  bool test_has_labels;
  Labels labels;
  std::unique_ptr<Parser> parser;
  /// The mean number of features in an example, at least 1.
  double features;
  /// Choices that the user may not expect, the parser's among them.
  std::vector<std::string> notices;
};

/// What has been learnt from the training data about reading rows.
struct Learnt {
  Schema schema{};
  Notation notation{};
  Labels::State labels{};
  Encoding encoding{};
  double features = 1;
};

Problem read_problem(const Inputs& inputs, const LayoutOptions& layout_options = {},
                     const LabelOptions& label_options = {});
Learnt learnt_from(const Problem& problem);
/// Reads files as an earlier job did. There need be no training files.
Problem reread_problem(const Inputs& inputs, const Learnt& learnt);

}  // namespace gradsum::train
