#pragma once

#include <string>
#include <vector>

#include "examples/train/data/source.h"

namespace gradsum::train {

struct Inputs {
  std::vector<Source> train{};
  std::vector<Source> test{};
  std::vector<std::string> notices{};
};

/// A folder stands for all files in and below it, and a pattern for its matches, in the order of
/// their paths. Any other name stands for itself.
std::vector<std::string> files_of(const std::string& name);

/// Whether `name` would stand for `path`, or for the files below it, once that is there.
bool stands_for(const std::string& name, const std::string& path);

/// Opens the files that these names stand for. Throws Error if a name stands for none.
Inputs open_inputs(const std::vector<std::string>& train, const std::vector<std::string>& test);

}  // namespace gradsum::train
