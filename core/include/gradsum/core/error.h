#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gradsum {

/// The one exception type of the library. Its message names the operation, what was expected and
/// what came. Its kind says what the caller can do next.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    /// The call has changed nothing, on any shard, and the job can go on.
    refused,
    /// The job is over, or could not begin. Every later call that needs a server throws too.
    job_failed,
  };

  explicit Error(const std::string& message, Kind kind = Kind::refused)
      : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace gradsum
