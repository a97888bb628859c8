#pragma once

#include <cstdint>

namespace gradsum::ps {

/// How a shard and its replicas treat a request. Each request states its own, beside its fields.
enum class Handling : std::uint8_t {
  /// It changes nothing, so it is not logged for the backup, and may be answered twice.
  read,
  /// Both replicas carry it out, exactly once.
  logged,
  /// The same, unless the primary refuses it for want of memory: then the backup only learns that.
  logged_if_done,
  /// It depends on the primary's disk or free memory, so the backup only learns the answer.
  local,
};

}  // namespace gradsum::ps
