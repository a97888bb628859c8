#pragma once

#include <memory>
#include <optional>

#include "ps/src/storage/far_rows.h"
#include "ps/src/storage/records.h"
#include "ps/src/storage/row_format.h"
#include "ps/src/storage/row_storage.h"

namespace gradsum::ps {

/// Of rows in `format`, or without one of counts. With `far`, the rows are not in the records.
std::unique_ptr<Snapshot> make_snapshot(Records& records, const std::optional<RowFormat>& format,
                                        const RowStorage::Selection& selection,
                                        const FarRows* far = nullptr);

}  // namespace gradsum::ps
