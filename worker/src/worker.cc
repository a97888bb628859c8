#include <gradsum/worker/worker.h>

#include <utility>

#include "core/src/gpu/runtime.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/job.h"

namespace gradsum {

Worker::Worker(std::shared_ptr<detail::Job> job) : job_(std::move(job)) {}
Worker::~Worker() = default;

int Worker::rank() const { return job_->rank(); }
int Worker::size() const { return job_->workers(); }
ThreadPool& Worker::pool() const { return job_->pool(); }

Device Worker::cuda(void* stream) const {
  const int index = job_->local_rank() % gpu::runtime().count();
  gpu::runtime().select(index);
  return Device::cuda(index, stream);
}

Table Worker::table(const TableOptions& options) { return Table(job_->declare(options)); }

Parameter Worker::parameter(const ParameterOptions& options) {
  return Parameter(job_->declare(options));
}

void Worker::step() { job_->step(); }

Tensor Worker::allreduce(const Tensor& tensor, Reduce reduce) {
  return detail::allreduce(*job_, std::span(&tensor, 1), reduce).front();
}

std::vector<Tensor> Worker::allreduce(const std::vector<Tensor>& tensors, Reduce reduce) {
  return detail::allreduce(*job_, tensors, reduce);
}

IndexedSlices Worker::allreduce(const IndexedSlices& slices, Reduce reduce) {
  return detail::allreduce(*job_, slices, reduce);
}

void Worker::broadcast(const Tensor& tensor, int root) { detail::broadcast(*job_, tensor, root); }

}  // namespace gradsum
