#pragma once

#include <string>

#include "ps/src/checkpoint/file_system.h"

namespace gradsum::ps {

struct Compacted {
  std::string path;
  /// How many earlier checkpoints it had rested on.
  std::size_t folded = 0;
};

/// Makes the checkpoint that a load of `folder` takes a full one, with the same contents. It loads
/// at every moment, also if this throws Error or is killed. The other checkpoints stay.
Compacted compact_saved(FileSystem& files, const std::string& folder);

}  // namespace gradsum::ps
