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

/// Moves tensors between workers. That is all that a back end must supply: the collectives are
/// written once on top of it, so that they add in rank order and work among any subset of the
/// workers.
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

  /// Whether it can go on once only so many of its workers are left.
  virtual bool suits(int /*members*/) const { return true; }
  /// Starts to replace each contiguous tensor by its sum over all members, added in an order of the
  /// back end's choice, beside the caller's later work. False if it has no such sums.
  virtual bool start_sums(std::span<const Tensor> /*tensors*/) { return false; }
  /// Waits for all that have started. The timeout fails the job.
  virtual void finish_sums() {}
};

}  // namespace gradsum::detail
