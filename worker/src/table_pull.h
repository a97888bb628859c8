#pragma once

#include <cstdint>
#include <memory>

#include "worker/src/future.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

/// Asks the shards for the distinct rows of `lookup`. The result has one row for each id.
std::shared_ptr<FutureState> pull_rows(Job& job, std::uint32_t table, std::size_t width,
                                       std::shared_ptr<LookupState> lookup);

}  // namespace gradsum::detail
