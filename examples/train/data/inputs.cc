#include "examples/train/data/inputs.h"

#include <fmt/format.h>
#include <glob.h>
#include <gradsum/core/error.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "examples/train/data/unpack.h"

namespace gradsum::train {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

Paths matches_of(const std::string& pattern) {
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of ~ is unsafe, and it is off.
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  Paths paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

/// Spark and its like leave empty parts, checksums in hidden files, and markers such as _SUCCESS.
void add_files(const fs::path& path, Paths& files) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (fs::file_size(path, ignored) != 0) files.push_back(path);
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && !name.starts_with('_')) add_files(entry.path(), files);
  }
}

bool names_one_file(const std::string& name) {
  std::error_code ignored;
  return fs::exists(name, ignored) ? !fs::is_directory(name, ignored)
                                   : name.find_first_of("*?[") == std::string::npos;
}

}  // namespace

Paths files_of(const std::string& name) {
  if (names_one_file(name)) return {name};
  std::error_code ignored;
  Paths files;
  for (const std::string& path : fs::exists(name, ignored) ? Paths{name} : matches_of(name)) {
    add_files(path, files);
  }
  std::ranges::sort(files);
  return files;
}

Inputs open_inputs(const Paths& train, const Paths& test) {
  Inputs inputs;
  Unpacker unpacker;
  const auto require_files = [](const std::string& name) {
    Paths files = files_of(name);
    if (files.empty()) throw Error(fmt::format("{}: it holds or matches no file with data", name));
    return files;
  };
  std::set<fs::path> test_files;
  for (const std::string& name : test) {
    for (const std::string& path : require_files(name)) {
      inputs.test.push_back(unpacker.unpack(Source::file(path)));
      test_files.insert(fs::canonical(path));
    }
  }
  for (const std::string& name : train) {
    const std::size_t before = inputs.train.size();
    for (const std::string& path : require_files(name)) {
      const Source source = Source::file(path);
      const bool also_tested = std::ranges::count(test, name) > 0;
      if (!names_one_file(name) && !also_tested && test_files.contains(fs::canonical(path))) {
        inputs.notices.push_back(fmt::format("{} is a test file, so it is not trained on", path));
      } else {
        inputs.train.push_back(unpacker.unpack(source));
      }
    }
    if (inputs.train.size() == before) throw Error(fmt::format("{}: it has only test files", name));
  }
  return inputs;
}

}  // namespace gradsum::train
