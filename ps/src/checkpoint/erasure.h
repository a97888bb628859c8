#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ps/src/checkpoint/file_system.h"

namespace gradsum::ps {

struct Erased {
  /// How many of the ids some file had.
  std::size_t ids = 0;
  std::size_t files = 0;
  std::size_t checkpoints = 0;
};

/// Removes the rows, state and counts of a table's `ids` from all files of the checkpoints in
/// `folder`. If it throws Error or is killed, each checkpoint loads with all of them or with none,
/// and another call finishes the work.
Erased erase_saved(FileSystem& files, const std::string& folder, const std::string& table,
                   std::span<const std::int64_t> ids);

}  // namespace gradsum::ps
