#include <gradsum/ps/consistency.h>

#include <charconv>

#include "core/src/fail.h"

namespace gradsum {

Consistency parse_consistency(std::string_view text, std::string_view operation) {
  constexpr std::string_view stale = "stale:";
  if (text == "sync") return {};
  if (text == "async") return {.async = true};
  if (text.starts_with(stale)) {
    std::uint32_t slack = 0;
    const char* end = text.data() + text.size();
    const std::from_chars_result read = std::from_chars(text.data() + stale.size(), end, slack);
    if (read.ec == std::errc() && read.ptr == end && slack <= slack_max) return {.slack = slack};
  }
  fail("{}: expected consistency sync, async or stale:N with N from 0 to {}, got {:?}", operation,
       slack_max, text.substr(0, 100));
}

std::string to_string(Consistency consistency) {
  if (consistency.async) return "async";
  return consistency.slack == 0 ? "sync" : fmt::format("stale:{}", consistency.slack);
}

}  // namespace gradsum
