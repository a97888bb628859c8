#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "examples/train/data/problem.h"
#include "examples/train/data/stream.h"

namespace gradsum::train {

/// All rows as one batch, in the files' order.
inline Batch parse_all(const Dataset& dataset, Parser& parser) {
  Stream stream(dataset, parser, {.window_bytes = 1 << 20});
  stream.start(std::nullopt);
  Batch batch;
  stream.next(dataset.rows(), batch);
  return batch;
}

inline Problem problem_of(const std::string& text, const LayoutOptions& layout = {},
                          const LabelOptions& labels = {}) {
  return read_problem({.train = {Source::memory("data", text)}}, layout, labels);
}

inline Batch batch_of(const std::string& text, const LayoutOptions& layout = {},
                      const LabelOptions& labels = {}) {
  const Problem problem = problem_of(text, layout, labels);
  return parse_all(*problem.train, *problem.parser);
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
