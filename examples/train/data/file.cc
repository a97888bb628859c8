#include "examples/train/data/file.h"

#include <fmt/format.h>
#include <gradsum/core/error.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace gradsum::train {

void fail_to_write(std::string_view what) {
  throw Error(fmt::format("cannot write {}: {}", what, std::generic_category().message(errno)));
}

File temporary_file(std::string_view what) {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "gradsum-train.XXXXXX";
  errno = error.value();
  const int descriptor = error ? -1 : mkstemp(name.data());
  if (descriptor < 0) fail_to_write(what);
  unlink(name.c_str());
  File file(fdopen(descriptor, "w+"));
  if (!file) fail_to_write(what);
  return file;
}

}  // namespace gradsum::train
