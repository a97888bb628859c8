#include "worker/src/future.h"

#include <gradsum/worker/table.h>

#include <utility>

#include "core/src/fail.h"
#include "worker/src/job.h"

namespace gradsum {
namespace detail {

Tensor FutureState::get(const Tensor& out) {
  if (result_.defined()) return result_;
  const std::shared_ptr<Job> job = job_.lock();
  if (!job) throw Error("pull: its job has ended", Error::Kind::job_failed);
  const ps::Span span = job->node().span("get");
  const Helper::Rush rush(job->helper());
  result_ = assemble(*job, out);
  return result_;
}

void require_values(const ps::Rows& rows, int shard, std::size_t count, DType wire) {
  const std::size_t got = wire == DType::float32 ? rows.values.size() : rows.narrow.size();
  if (got != count) fail("pull: expected {} values from server {}, got {}", count, shard, got);
}

const ps::Rows& rows_from(const ps::Call& call, int shard, std::size_t count, DType wire) {
  static const ps::Rows none;
  if (count == 0) return none;
  const auto& rows = answer_of<ps::Rows>(call, shard);
  require_values(rows, shard, count, wire);
  return rows;
}

}  // namespace detail

Future::Future(std::shared_ptr<detail::FutureState> state) : state_(std::move(state)) {}

Tensor Future::get() const { return state_->get(); }

}  // namespace gradsum
