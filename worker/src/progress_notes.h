#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <span>

#include "ps/src/node/node.h"

namespace gradsum::detail {

/// Tells the user how far a save or a load has come, once that has taken a while.
class ProgressNotes {
 public:
  ProgressNotes(const ps::Node& node, const char* activity)
      : node_(node), activity_(activity), due_(node.now() + std::chrono::seconds(2)) {}

  void note(std::span<const ps::Extent> shards) {
    if (node_.now() < due_) return;
    due_ = node_.now() + std::chrono::seconds(5);
    double bytes = 0;
    double total = 1;
    for (const ps::Extent& each : shards) {
      bytes += static_cast<double>(each.bytes);
      total += static_cast<double>(each.bytes_total);
    }
    node_.log(fmt::format("{}, {:.0f}% done", activity_, std::min(100 * bytes / total, 99.0)));
  }

 private:
  const ps::Node& node_;
  const char* activity_;
  ps::Clock::time_point due_;
};

}  // namespace gradsum::detail
