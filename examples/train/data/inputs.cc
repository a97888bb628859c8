#include "examples/train/data/inputs.h"

#include <fmt/format.h>
#include <fnmatch.h>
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

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.starts_with('_');
}

/// Spark and its like leave empty parts, checksums in hidden files, and markers such as _SUCCESS.
void add_files(const fs::path& path, Paths& files) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (fs::file_size(path, ignored) != 0) files.push_back(path);
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (!is_hidden(entry.path())) add_files(entry.path(), files);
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

bool stands_for(const std::string& name, const std::string& path) {
  std::error_code ignored;
  const fs::path full = fs::weakly_canonical(fs::absolute(name) / "", ignored) / "";
  for (fs::path part = fs::weakly_canonical(fs::absolute(path), ignored); part.has_relative_path();
       part = part.parent_path()) {
    const fs::path folder = part / "";
    if (folder == full || fnmatch(full.c_str(), folder.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0)
      return true;
    if (is_hidden(part)) break;
  }
  return false;
}

Inputs open_inputs(const Paths& train, const Paths& test) {
  Inputs inputs;
  Unpacker unpacker;
  std::set<fs::path> test_files;
  const auto open = [&](const std::string& name, bool skips_tests, std::vector<Source>& sources) {
    const Paths files = files_of(name);
    const std::size_t before = sources.size();
    const bool listed = !names_one_file(name);
    bool has_tests = false;
    for (const fs::path path : files) {
      const bool packed = path.extension() == ".gz" || path.extension() == ".zst";
      if (const fs::path plain = fs::path(path).replace_extension();
          packed && std::ranges::binary_search(files, plain.string())) {
        throw Error(
            fmt::format("{} has both {} and {}, so their rows would count twice; remove one", name,
                        plain.string(), path.string()));
      }
      const Source source = Source::file(path);
      if (listed && skips_tests && test_files.contains(fs::canonical(path))) {
        inputs.notices.push_back(
            fmt::format("{} is a test file, so it is not trained on", path.string()));
        has_tests = true;
      } else if (Source text = unpacker.unpack(source); !listed || text.size() > 0) {
        sources.push_back(std::move(text));
      }
    }
    if (sources.size() > before) return;
    throw Error(
        fmt::format("{}: it {}", name,
                    has_tests ? "has only test files" : "holds or matches no file with data"));
  };
  for (const std::string& name : test) open(name, false, inputs.test);
  for (const Source& source : inputs.test) test_files.insert(fs::canonical(source.name()));
  for (const std::string& name : train)
    open(name, std::ranges::count(test, name) == 0, inputs.train);
  return inputs;
}

}  // namespace gradsum::train
