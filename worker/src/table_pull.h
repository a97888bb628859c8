#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/src/future.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

/// A table, as a pull needs to know it.
struct RowSource {
  std::uint32_t table = 0;
  std::size_t width = 0;
  DType wire = DType::float32;
  /// As in ps::Pull.
  bool stored_only = false;
};

/// Asks the shards for the distinct rows of `lookup`. The result has one row for each id.
std::shared_ptr<FutureState> pull_rows(Job& job, const RowSource& source,
                                       std::shared_ptr<LookupState> lookup);

/// Asks every shard which ids have a row. They ascend.
std::vector<std::int64_t> list_ids(Job& job, std::uint32_t table);

/// `rows` has one for each id that the host sees. Ids on a GPU get theirs there.
Tensor on_device_of_ids(const Job& job, const LookupState& lookup, Tensor rows);

}  // namespace gradsum::detail
