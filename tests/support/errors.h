#pragma once

#include <gradsum/core/error.h>

#include <functional>
#include <string>

namespace gradsum::test {

/// The message of the Error that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace gradsum::test
