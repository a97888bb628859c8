#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "ps/src/disk/spill_disk.h"

namespace gradsum::ps {

/// The real disk, for `shards` shards that have `memory_bytes_max` together. Makes the folder if it
/// is missing. Throws Error, starting with `option`, unless it can hold files and the limit leaves
/// room for buffers.
std::shared_ptr<SpillDisk> open_spill_folder(const std::string& folder, const std::string& option,
                                             std::size_t memory_bytes_max, int shards = 1);

}  // namespace gradsum::ps
