#pragma once

#include <gradsum/core/device.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <span>
#include "ps/src/node/node.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

class Group;

/// What decides whether a worker's GPU can be linked to the others'.
struct GpuFacts {
  /// A hash of gpu::Runtime::identity.
  std::int64_t gpu = 0;
  /// 0 without NCCL.
  std::int64_t nccl_version = 0;
};

/// Why NCCL cannot link these workers, if it cannot. There are facts for each.
std::optional<std::string> nccl_obstacle(std::span<const int> workers,
                                         std::span<const GpuFacts> facts);

/// The communicator for tensors on `device`'s GPU, made by all members of a collective that has
/// some. It is NCCL's, unless two members share a GPU, one lacks NCCL, or their versions differ:
/// then the tensors pass through the hosts and `host`, with a notice.
std::unique_ptr<Communicator> link_gpus(const Group& group, const Device& device,
                                        Communicator& host);

struct NcclOptions {
  /// From new_nccl_id() on one of the workers.
  Tensor id;
  /// The members, ascending; `self` indexes it.
  std::vector<int> workers;
  int self = 0;
  int gpu = 0;
  std::chrono::milliseconds timeout{};
};

/// As NCCL numbers it, such as 22809 for 2.28.9. Throws Error if this process cannot use NCCL.
int nccl_version();
/// 128 bytes on the host.
Tensor new_nccl_id();
/// Collective. It serves `node` while it waits.
std::unique_ptr<Communicator> make_nccl_communicator(const NcclOptions& options, ps::Node& node);

}  // namespace gradsum::detail
