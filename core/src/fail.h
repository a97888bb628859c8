#pragma once

#include <fmt/format.h>
#include <gradsum/core/error.h>

#include <utility>

namespace gradsum {

/// Throws an Error of the kind `refused`. Messages read "operation: expected this, got that".
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gradsum
