#pragma once

#include <cstdint>
#include <memory>

#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// A MakeStorage for tables in the server's memory.
std::unique_ptr<RowStorage> make_memory_storage(const TableOptions& table, std::uint64_t clock,
                                                StorageContext& context);

}  // namespace gradsum::ps
