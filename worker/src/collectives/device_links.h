#pragma once

#include <gradsum/core/device.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/node/node.h"
#include "worker/src/collectives/communicator.h"

namespace gradsum::detail {

class Group;

/// The communicator for tensors on `device`'s GPU, made by all members of the first collective that
/// has any. It is NCCL's, unless two members share a GPU or one lacks NCCL: then the tensors pass
/// through the hosts and `host`, with a notice.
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

/// Why NCCL cannot be used in this process, if it cannot.
std::optional<std::string> nccl_obstacle();
/// 128 bytes on the host.
Tensor new_nccl_id();
/// Collective. It serves `node` while it waits.
std::unique_ptr<Communicator> make_nccl_communicator(const NcclOptions& options, ps::Node& node);

}  // namespace gradsum::detail
