#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradsum {

constexpr std::uint32_t slack_max = 1024;

/// How far workers may drift apart. The default is sync.
struct Consistency {
  bool operator==(const Consistency&) const = default;

  /// Whether each worker's step is applied by itself.
  bool async = false;
  /// The N of stale:N: how many of a worker's steps may wait for the others' while it goes on.
  std::uint32_t slack = 0;
};

/// Reads "sync", "stale:N" or "async". Throws Error, starting with `operation`, for anything else.
Consistency parse_consistency(std::string_view text, std::string_view operation);
std::string to_string(Consistency consistency);

}  // namespace gradsum
