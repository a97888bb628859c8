#pragma once

#include <gradsum/core/tensor.h>

#include <functional>
#include <memory>

#include "ps/src/client/client.h"

namespace gradsum::detail {

class Job;

/// A pull that has been sent.
class FutureState {
 public:
  /// Makes the result from the shards' replies.
  using Assemble = std::function<Tensor(Job&, const ps::Call&)>;

  FutureState(std::weak_ptr<Job> job, std::shared_ptr<const ps::Call> call, Assemble assemble);
  /// One that needed no message.
  explicit FutureState(Tensor result);

  Tensor get();

 private:
  std::weak_ptr<Job> job_;
  std::shared_ptr<const ps::Call> call_;
  Assemble assemble_;
  Tensor result_;
};

/// The values that `shard` sent. Throws Error unless there are `count`.
ps::Array<float> values_from(const ps::Call& call, int shard, std::size_t count);

}  // namespace gradsum::detail
