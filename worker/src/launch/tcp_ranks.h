#pragma once

#include <memory>

#include "worker/src/launch/mesh.h"

namespace gradsum::detail {

/// A way for processes that MPI does not join to find each other, such as torchrun's store. Other
/// users may be able to read and write it, so it carries no secret.
struct Rendezvous {
  int rank = 0;
  int size = 1;
  Allgather allgather{};
};

/// Collective. Makes one job of the rendezvous's processes, in which pulls, pushes and collectives
/// all travel over TCP. The rendezvous is not used afterwards. Throws Error.
std::unique_ptr<Ranks> join_over_tcp(RunOptions options, const Rendezvous& rendezvous,
                                     const BufferPool& buffers);

}  // namespace gradsum::detail
