#pragma once

#include <gradsum/core/tensor.h>

#include <span>

namespace gradsum::detail {

class Group;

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

  /// Collective. It comes once, in the job's first collective and before any exchange.
  virtual void connect(const Group& /*group*/) {}
  /// A number that the workers of one host share.
  virtual std::size_t host_of(int /*worker*/) const { return 0; }

  /// Runs all transfers at once. Between two workers, sends and receives pair up in order, and each
  /// pair has one size. The timeout fails the job. It never returns, or throws, while a
  /// transfer may still use its memory.
  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;
};

}  // namespace gradsum::detail
