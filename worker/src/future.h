#pragma once

#include <gradsum/core/tensor.h>

#include <memory>
#include <utility>

#include <gradsum/worker/table.h>
#include "ps/src/client/client.h"

namespace gradsum::detail {

class Job;

/// A pull that has been sent.
class FutureState {
 public:
  explicit FutureState(std::weak_ptr<Job> job) : job_(std::move(job)) {}
  /// One that needed no message.
  explicit FutureState(Tensor result) : result_(std::move(result)) {}
  virtual ~FutureState() = default;

  static FutureState& of(const Future& future) { return *future.state_; }

  /// If its ids are on a GPU, the first call may give float32 room for the result there.
  Tensor get(const Tensor& out = {});

 private:
  /// Waits for the shards' replies, makes the result from them, and lets go of them.
  virtual Tensor assemble(Job& /*job*/, const Tensor& /*out*/) { return result_; }

  std::weak_ptr<Job> job_;
  Tensor result_;
};

/// Throws Error unless `rows`, from `shard`, has `count` values of type `wire`.
void require_values(const ps::Rows& rows, int shard, std::size_t count, DType wire);
/// What `shard` sent. Throws Error unless it has `count` values of type `wire`.
const ps::Rows& rows_from(const ps::Call& call, int shard, std::size_t count, DType wire);

}  // namespace gradsum::detail
