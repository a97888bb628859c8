#pragma once

#include <gradsum/core/shape.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/src/gpu/backend.h"
#include "kernels/src/grouping.h"
#include "ps/src/protocol/placement.h"

namespace gradsum::detail {

/// A batch of ids, deduplicated, with the distinct ids in order of their shards, and then of their
/// first appearance.
struct LookupState {
  /// Whether it was made from exactly these ids.
  bool matches(std::span<const std::int64_t> ids) const;
  /// How many ids the caller gave.
  std::int64_t given() const { return (on_gpu ? on_gpu->shape : shape).elements(); }
  /// How often each distinct id came, up to 65,535.
  std::vector<std::uint16_t> counts() const;
  int shards() const { return static_cast<int>(partition.offsets.size()) - 1; }
  /// The distinct ids that `shard` holds.
  ps::Range range(int shard) const {
    return {partition.offsets[shard], partition.offsets[shard + 1]};
  }

  Shape shape;
  Grouping grouping;
  ps::Partition partition;

  struct OnGpu {
    Shape shape;
    gpu::Groups groups;
  };
  /// For ids on a GPU. They are deduplicated there, and the members above see only the distinct
  /// ones.
  std::optional<OnGpu> on_gpu;
};

/// Makes lookups in the memory of earlier ones.
class LookupPool {
 public:
  LookupPool();
  /// `ids` is contiguous int64, on any device.
  std::shared_ptr<LookupState> make(const Tensor& ids, int shards);

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
};

}  // namespace gradsum::detail
