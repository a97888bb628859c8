#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace gradsum::ps {

class SpillDisk;

struct SpillOptions {
  /// Null keeps all rows in memory.
  std::shared_ptr<SpillDisk> disk{};
  // With these, a test reaches every path with a few rows. By default they follow the limit.
  std::size_t cache_bytes_max = SIZE_MAX;
  std::optional<std::size_t> segment_bytes{};
  /// Whether fetches get a thread. Otherwise each is made when its ticket is asked.
  bool fetch_thread = true;
};

}  // namespace gradsum::ps
