#pragma once

#include <cstdint>
#include <memory>

#include "worker/src/future.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

/// A table, as a pull needs to know it.
struct RowSource {
  std::uint32_t table = 0;
  std::size_t width = 0;
  DType wire = DType::float32;
};

/// Asks the shards for the distinct rows of `lookup`. The result has one row for each id.
std::shared_ptr<FutureState> pull_rows(Job& job, const RowSource& source,
                                       std::shared_ptr<LookupState> lookup);

/// `rows` has one for each id that the host sees. Ids on a GPU get theirs there.
Tensor on_device_of_ids(const Job& job, const LookupState& lookup, Tensor rows);

}  // namespace gradsum::detail
