#pragma once

#include <cstdio>
#include <memory>
#include <string_view>

namespace gradsum::train {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Throws Error as "cannot write `what`", with the cause that errno has.
[[noreturn]] void fail_to_write(std::string_view what);

/// A file with no name in the system's temporary folder. `what` is for an error's message.
File temporary_file(std::string_view what);

}  // namespace gradsum::train
