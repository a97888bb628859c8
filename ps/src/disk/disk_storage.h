#pragma once

#include <cstdint>
#include <memory>

#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

class DiskTier;

/// As a MakeStorage, for a table whose index is in memory and whose rows are wherever `tier` has
/// room. That outlives it.
std::unique_ptr<RowStorage> make_disk_storage(const TableOptions& table, std::uint64_t clock,
                                              StorageContext& context, DiskTier& tier);

}  // namespace gradsum::ps
