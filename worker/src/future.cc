#include "worker/src/future.h"

#include <gradsum/worker/table.h>

#include <utility>

#include "core/src/fail.h"
#include "worker/src/job.h"

namespace gradsum {
namespace detail {

FutureState::FutureState(std::weak_ptr<Job> job, std::shared_ptr<const ps::Call> call,
                         Assemble assemble)
    : job_(std::move(job)), call_(std::move(call)), assemble_(std::move(assemble)) {}

FutureState::FutureState(Tensor result) : result_(std::move(result)) {}

Tensor FutureState::get() {
  if (result_.defined()) return result_;
  const std::shared_ptr<Job> job = job_.lock();
  if (!job) fail("pull: its job has ended");
  job->complete(*call_);
  result_ = assemble_(*job, *call_);
  call_.reset();
  assemble_ = nullptr;
  return result_;
}

ps::Array<float> values_from(const ps::Call& call, int shard, std::size_t count) {
  if (count == 0) return {};
  const auto* rows = std::get_if<ps::Rows>(&call.replies[shard]);
  if (rows == nullptr || rows->values.size() != count) {
    fail("pull: expected {} values from server {}, got {}", count, shard,
         rows == nullptr ? 0 : rows->values.size());
  }
  return rows->values;
}

}  // namespace detail

Future::Future(std::shared_ptr<detail::FutureState> state) : state_(std::move(state)) {}

Tensor Future::get() const { return state_->get(); }

}  // namespace gradsum
