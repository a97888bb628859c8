#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/src/future.h"
#include "worker/src/gpu/gpu_table.h"

namespace gradsum::detail {

struct GpuPull {
  GpuTable* table;
  const GpuLookup* lookup;
};

/// The rows of each lookup's distinct ids, on a GPU, without a visit to the host. With several
/// workers, the ids must have been checked. There is no result unless all of them pull from the
/// same tables now; the caller then asks the shards as for any table.
std::optional<std::vector<Tensor>> pull_on_gpus(Job& job, std::span<const GpuPull> pulls);

/// The future of a pull whose distinct `rows` are on the lookup's GPU already.
std::shared_ptr<FutureState> expand_later(Job& job, std::shared_ptr<const GpuLookup> lookup,
                                          Tensor rows);

}  // namespace gradsum::detail
