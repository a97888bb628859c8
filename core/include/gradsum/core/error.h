#pragma once

#include <stdexcept>

namespace gradsum {

/// The one exception type of the library. Its message names the operation, what was expected and
/// what came.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace gradsum
