#pragma once

#include <gradsum/core/shape.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/src/memory.h"
#include "kernels/src/grouping.h"
#include "ps/src/protocol/message.h"
#include "ps/src/protocol/placement.h"
#include "worker/src/gpu/gpu_lookup.h"

namespace gradsum::detail {

class Errand;
class Job;

/// A batch of ids, deduplicated, with the distinct ids in order of their shards, and then of their
/// first appearance.
///
/// One that is `on_gpu` has its ids only there. After bring_to_host(), the other members describe a
/// batch of just its distinct ids.
struct LookupState {
  /// `ids` is contiguous int64 on the host. `progress` may be empty.
  void build(const Tensor& ids, int shards, const Grouping::Progress& progress);
  /// Waits for the GPU, the first time.
  void bring_to_host();
  /// The ids as they were given, on the host or the GPU.
  Tensor ids() const;
  /// Whether it was made from exactly these ids, which are contiguous int64 on the host.
  bool matches(const Tensor& given) const;
  /// How many ids the caller gave.
  std::int64_t given() const { return (on_gpu ? on_gpu->shape() : shape).elements(); }
  /// How often each distinct id came, up to 65,535. Not for one on a GPU.
  ps::Array<std::uint16_t> counts(const BufferPool& buffers) const;
  int shards() const { return static_cast<int>(partition.offsets.size()) - 1; }
  /// The distinct ids that `shard` holds.
  ps::Range range(int shard) const {
    return {partition.offsets[shard], partition.offsets[shard + 1]};
  }

  Shape shape;
  Grouping grouping;
  ps::Partition partition;

  std::shared_ptr<const GpuLookup> on_gpu;

  struct Maker {
    std::weak_ptr<Job> job;
    std::weak_ptr<Errand> errand;
  };
  /// While there is one, another thread may be writing the other members. See finish_lookup.
  std::optional<Maker> maker;
  /// Whether the members for the host are filled.
  bool is_built = false;
};

/// Makes lookups in the memory of earlier ones.
class LookupPool {
 public:
  LookupPool();
  /// One that is yet to be built.
  std::shared_ptr<LookupState> blank();
  /// See LookupState::build.
  std::shared_ptr<LookupState> make(const Tensor& ids, int shards,
                                    const Grouping::Progress& progress = {});
  std::shared_ptr<LookupState> make(std::shared_ptr<const GpuLookup> on_gpu);

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
};

}  // namespace gradsum::detail
