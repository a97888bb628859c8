#pragma once

#include <gradsum/core/tensor.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/src/collectives/group.h"

namespace gradsum::detail {

/// An allreduce of tensors on a GPU that is under way. They are copied into a few large buckets,
/// which NCCL sums in an order of its own. 16-bit floats are summed in float32.
class BucketSums {
 public:
  /// The members have agreed on shapes and dtypes. The tensors are the caller's again on return.
  BucketSums(const Group& group, std::span<const Tensor> tensors, int divisor);

  /// The same if all workers offer it now, for the same `purpose`, and otherwise nothing. A
  /// backward pass can so sum its first gradients while it computes the rest.
  static std::optional<BucketSums> offer(Job& job, const std::string& purpose,
                                         std::span<const Tensor> tensors);

  /// Waits, once, and gives the sums divided by the divisor.
  std::vector<Tensor> finish();

 private:
  struct Place {
    /// In its bucket.
    Tensor view;
    DType dtype;
    Device device;
  };

  std::weak_ptr<Job> job_;
  int divisor_;
  std::vector<Tensor> buckets_;
  std::vector<Place> places_;
};

}  // namespace gradsum::detail
