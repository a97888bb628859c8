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

/// A job's data and the means to parse it. Every worker makes the same one, and nothing in it but
/// `test` and the notices depends on the test file.
struct Problem {
  Format format;
  std::unique_ptr<Dataset> train;
  /// Null without a test file.
  std::unique_ptr<Dataset> test;
  bool test_has_labels;
  Labels labels;
  std::unique_ptr<Parser> parser;
  /// The mean number of features in an example, at least 1.
  double features;
  /// The name of the label's column, if it has one.
  std::string label;
  /// Choices that the user may not expect, the parser's among them.
  std::vector<std::string> notices;
};

Problem read_problem(const Inputs& inputs, const LayoutOptions& layout_options = {},
                     const LabelOptions& label_options = {});

}  // namespace gradsum::train
