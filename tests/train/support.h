#pragma once

#include <gmock/gmock.h>
#include <gradsum/worker/connect.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "examples/train/data/problem.h"
#include "examples/train/data/stream.h"
#include "tests/support/errors.h"

namespace gradsum::train {

/// All rows as one batch, in the files' order.
inline Batch parse_all(const Dataset& dataset, const Parser& parser) {
  Stream stream(dataset, parser, {.window_bytes = 1 << 20});
  stream.start(std::nullopt);
  Batch batch;
  stream.next(dataset.rows()).parse(batch);
  return batch;
}

/// As for a job that writes predictions.
inline Problem read_alone(const Inputs& inputs, const LayoutOptions& layout = {},
                          const LabelOptions& labels = {}) {
  Worker worker = local({.threads = 2});
  Problem problem = read_problem(worker, inputs, layout, labels);
  add_test_files(worker, inputs.test, true, problem);
  return problem;
}

inline Problem problem_of(const std::string& text, const LayoutOptions& layout = {},
                          const LabelOptions& labels = {}) {
  return read_alone({.train = {Source::memory("data", text)}}, layout, labels);
}

inline Problem with_test(const std::string& train, const std::string& test,
                         const LayoutOptions& layout = {}, const LabelOptions& labels = {}) {
  return read_alone(
      {.train = {Source::memory("train", train)}, .test = {Source::memory("test", test)}}, layout,
      labels);
}

inline Batch batch_of(const std::string& text, const LayoutOptions& layout = {},
                      const LabelOptions& labels = {}) {
  const Problem problem = problem_of(text, layout, labels);
  return parse_all(*problem.train, *problem.parser);
}

inline Batch test_batch(const Problem& problem) {
  return parse_all(*problem.test, *problem.parser);
}

inline std::string error_in(const std::string& text, const LayoutOptions& layout = {},
                            const LabelOptions& labels = {}) {
  return test::error_of([&] { batch_of(text, layout, labels); });
}

inline void expect_same(const Batch& a, const Batch& b) {
  EXPECT_EQ(a.ids, b.ids);
  EXPECT_EQ(a.values, b.values);
  EXPECT_EQ(a.fields, b.fields);
  EXPECT_EQ(a.offsets, b.offsets);
  EXPECT_EQ(a.labels, b.labels);
  EXPECT_EQ(a.weights, b.weights);
}

inline void expect_all_read_as(const std::string& clean, const std::vector<std::string>& variants,
                               const LabelOptions& labels = {}) {
  for (const std::string& variant : variants) {
    SCOPED_TRACE(variant);
    Batch batch;
    EXPECT_NO_THROW(batch = batch_of(variant, {}, labels));
    expect_same(batch, batch_of(clean, {}, labels));
  }
}

inline std::string criteo_row(const std::string& label, const std::string& first_number) {
  return label + "\t" + first_number + std::string(13, '\t') + "68fd1e64" + std::string(25, '\t') +
         "\n";
}

/// A new folder that is removed with its files.
class Folder {
 public:
  Folder() : path_(testing::TempDir() + "gradsum-train.XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  std::string path(const std::string& name) const { return path_ + "/" + name; }

  std::string write(const std::string& name, const std::string& text) const {
    std::ofstream(path(name)) << text;
    return path(name);
  }

  std::string read(const std::string& name) const {
    std::ostringstream text;
    text << std::ifstream(path(name)).rdbuf();
    return text.str();
  }

 private:
  std::string path_;
};

}  // namespace gradsum::train
