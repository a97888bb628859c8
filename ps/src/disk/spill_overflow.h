#pragma once

#include <memory>

#include "ps/src/disk/spill_disk.h"
#include "ps/src/storage/stash.h"

namespace gradsum::ps {

/// For a reader's scan: a file on `disk`, with checksums, that is made when it is first needed.
std::unique_ptr<Stash::Overflow> make_spill_overflow(std::shared_ptr<SpillDisk> disk);

}  // namespace gradsum::ps
