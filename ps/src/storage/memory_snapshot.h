#pragma once

#include <memory>

#include "ps/src/storage/records.h"
#include "ps/src/storage/row_format.h"

namespace gradsum::ps {

/// A snapshot of a table's rows, or with no `format` of its counts. Both outlive it.
std::unique_ptr<Snapshot> make_snapshot(Records& records, const RowFormat* format,
                                        bool only_changed);

}  // namespace gradsum::ps
