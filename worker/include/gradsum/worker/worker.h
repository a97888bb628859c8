#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/table.h>

#include <initializer_list>
#include <memory>
#include <vector>

namespace gradsum {

namespace detail {
class Job;
}

/// One worker's part in a job, for one thread at a time. Calls marked "collective" are made by all
/// workers that have not left, in the same order. A call that waits longer than the job's timeout
/// throws Error naming who is missing, and the job has then failed.
class Worker {
 public:
  /// Made by gradsum::run.
  explicit Worker(std::shared_ptr<detail::Job> job);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Among the workers; servers are not counted.
  int rank() const;
  int size() const;
  /// This rank's threads, to pass to kernels.
  ThreadPool& pool() const;
  /// This worker's GPU, with work queued on `stream`: the workers of a host take its GPUs in turn.
  /// It becomes the calling thread's current one. A stream must outlive gradsum::run. Throws Error,
  /// naming the cause, if there is none.
  Device cuda(void* stream = nullptr) const;

  /// Collective. If workers' options differ, each gets an Error that shows both, and the job can go
  /// on. A name that this worker has declared before gives the same table, with no message.
  Table table(const TableOptions& options);
  Parameter parameter(const ParameterOptions& options);

  /// Ends this worker's step, and returns when the servers have applied that step of all workers.
  /// Pushes that no step() follows join the others' next step when the worker's function returns.
  void step();

  /// Collective. The sum or mean of the workers' tensors, added in rank order: the same bits on
  /// every worker.
  [[nodiscard]] Tensor allreduce(const Tensor& tensor, Reduce reduce = Reduce::sum);
  /// The same for up to 4,096 tensors, position by position. Small ones travel together.
  [[nodiscard]] std::vector<Tensor> allreduce(const std::vector<Tensor>& tensors,
                                              Reduce reduce = Reduce::sum);
  [[nodiscard]] std::vector<Tensor> allreduce(std::initializer_list<Tensor> tensors,
                                              Reduce reduce = Reduce::sum) {
    return allreduce(std::vector<Tensor>(tensors), reduce);
  }
  /// The same for slices: the ascending ids that any worker has, and their rows. A worker may have
  /// none, and counts in the mean all the same.
  [[nodiscard]] IndexedSlices allreduce(const IndexedSlices& slices, Reduce reduce = Reduce::sum);
  /// Collective. Overwrites `tensor` with that of worker `root`.
  void broadcast(const Tensor& tensor, int root = 0);

 private:
  std::shared_ptr<detail::Job> job_;
};

}  // namespace gradsum
