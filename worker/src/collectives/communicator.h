#pragma once

#include <gradsum/core/tensor.h>

#include <span>

namespace gradsum::detail {

struct Transfer {
  int worker = 0;
  /// Contiguous.
  Tensor data{};
};

/// Moves tensors between workers. It is all that a back end supplies: the collectives are written
/// once on top of it, so that they add in rank order and work among any subset of the workers.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Runs all transfers at once. Between two workers, sends and receives pair up in order, and each
  /// pair has one size. The timeout fails the job. It never returns, or throws, while a
  /// transfer may still use its memory.
  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;
};

}  // namespace gradsum::detail
