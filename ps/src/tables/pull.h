#pragma once

#include "ps/src/tables/entry.h"
#include "ps/src/tables/shard_options.h"

namespace gradsum::ps {

/// The reply to a pull whose ids `source` can have. Throws Error to refuse it. Threads may call it
/// together.
Rows answer_pull(const Pull& request, const TableEntry& source, const ShardOptions& options);

}  // namespace gradsum::ps
