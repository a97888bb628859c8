#include <gradsum/worker/worker.h>

#include <utility>

#include "core/src/fail.h"
#include "core/src/gpu/runtime.h"
#include "worker/src/checkpoint.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/gpu/gpu_step.h"
#include "worker/src/job.h"
#include "worker/src/joint_pull.h"
#include "worker/src/saves.h"

namespace gradsum {

Worker::Worker(std::shared_ptr<detail::Job> job) : job_(std::move(job)) {}
Worker::Worker(Worker&& other) noexcept = default;
Worker& Worker::operator=(Worker&& other) noexcept = default;
Worker::~Worker() = default;

detail::Job& Worker::job() const {
  if (!job_) throw Error("worker: it has left its job", Error::Kind::job_failed);
  return *job_;
}

void Worker::close() {
  if (job_) std::exchange(job_, nullptr)->leave();
}

int Worker::rank() const { return job().rank(); }
int Worker::size() const { return job().workers(); }
ThreadPool& Worker::pool() const { return job().pool(); }

Device Worker::cuda(void* stream) const {
  const int index = job().local_rank() % gpu::runtime().count();
  gpu::runtime().select(index);
  return Device::cuda(index, stream);
}

Table Worker::table(const TableOptions& options) {
  const ps::Span span = job().node().span("declare");
  return Table(job().declare(options));
}

Parameter Worker::parameter(const ParameterOptions& options) {
  const ps::Span span = job().node().span("declare");
  return Parameter(job().declare(options));
}

std::vector<Tensor> Worker::pull(const std::vector<TableIds>& pulls) const {
  const ps::Span span = job().node().span("pull");
  RecycledVector<detail::JointPull::Part> parts;
  parts.reserve(pulls.size());
  for (const auto& [table, ids] : pulls) {
    detail::TableState& state = *detail::TableState::of(table);
    parts.push_back({&state, state.begin_pull(ids)});
  }
  detail::JointPull joint(job(), std::move(parts));
  std::vector<Tensor> results;
  results.reserve(pulls.size());
  for (std::size_t i = 0; i < pulls.size(); ++i) results.push_back(joint.expand(i));
  return results;
}

void Worker::step() {
  const ps::Span span = job().node().span("step");
  job().step();
}

std::int64_t Worker::steps() const { return static_cast<std::int64_t>(job().steps()); }
Counters Worker::counters() const {
  check_gpu_calls(job());
  Counters counters;
  for (const auto& variable : job().variables()) counters.tables.push_back(variable->tally());
  const auto call = job().ask_all("counters", ps::ReadCounters{});
  for (int shard = 0; shard < job().shards(); ++shard) {
    ShardCounters& own =
        counters.shards.emplace_back(detail::answer_of<ShardCounters>(*call, shard));
    // Another worker may be declaring one more already.
    own.tables.resize(counters.tables.size());
  }
  return counters;
}

void Worker::save(const std::string& folder, const SaveOptions& options) {
  const ps::Span span = job().node().span("save");
  job().saves().save(folder, options, false);
}

Saving Worker::save_async(const std::string& folder, const SaveOptions& options) {
  const ps::Span span = job().node().span("save");
  return Saving(job().saves().save(folder, options, true));
}

Checkpoint Worker::load(const std::string& folder, const LoadOptions& options) {
  const ps::Span span = job().node().span("load");
  return detail::load(job(), folder, options);
}

std::optional<Checkpoint> Worker::find_checkpoint(const std::string& folder) {
  return detail::find_checkpoint(job(), folder);
}

Tensor Worker::allreduce(const Tensor& tensor, Reduce reduce, SumOrder order) {
  return detail::allreduce(job(), {&tensor, 1}, reduce, order, detail::Ordering::after_steps)
      .front();
}

std::vector<Tensor> Worker::allreduce(const std::vector<Tensor>& tensors, Reduce reduce,
                                      SumOrder order) {
  return detail::allreduce(job(), tensors, reduce, order, detail::Ordering::after_steps);
}

IndexedSlices Worker::allreduce(const IndexedSlices& slices, Reduce reduce) {
  return detail::allreduce(job(), slices, reduce, detail::Ordering::after_steps);
}

void Worker::broadcast(const Tensor& tensor, int root) {
  const ps::Span span = job().node().span("broadcast");
  detail::broadcast(job(), tensor, root);
}

}  // namespace gradsum
