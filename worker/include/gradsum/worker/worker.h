#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>
#include <gradsum/ps/table_options.h>
#include <gradsum/worker/checkpoint.h>
#include <gradsum/worker/counters.h>
#include <gradsum/worker/table.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace gradsum {

namespace detail {
class Job;
struct WorkerAccess;
}  // namespace detail

/// How an allreduce adds tensors on GPUs. Those on the host are always added in rank order.
enum class SumOrder : std::uint8_t {
  /// As NCCL finds fastest. The bits may depend on its version and on how the GPUs are connected.
  any,
  /// That gives the bits of a plain loop over the workers.
  rank,
};

/// One table's part of Worker::pull. It borrows its ids.
struct TableIds {
  Table table;
  IdView ids;
};

/// One worker's part in a job, for one thread at a time. Calls marked "collective" are made by all
/// workers that have not left, in the same order, and begin by waiting until all their steps are
/// applied, whatever the consistency. If a server or a worker is silent for the job's timeout, or a
/// live worker keeps a call waiting for the late timeout, the call throws an Error that names it,
/// of the kind job_failed.
class Worker {
 public:
  /// Made by gradsum::run, connect and local.
  explicit Worker(std::shared_ptr<detail::Job> job);
  Worker(Worker&& other) noexcept;
  Worker& operator=(Worker&& other) noexcept;
  ~Worker();

  /// Leaves the job, and the others go on. Any later call but this one throws. The destructor
  /// leaves too, but can only print an error; while an exception unwinds, it fails the job instead.
  void close();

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

  /// What each table's pull would give, in one message for each server: `pull({{users, user_ids},
  /// {items, item_ids}})`. A table may come more than once. One with a cache sends its own message.
  std::vector<Tensor> pull(const std::vector<TableIds>& pulls) const;

  /// Ends this worker's step. It returns when the servers have applied this step of all workers;
  /// under stale:N, the step N before it; under async, this worker's. Pushes that no step() follows
  /// join the others' next step when the worker leaves.
  ///
  /// If a table on a GPU has had a bad pull or push with tensors on a GPU, it discards that push
  /// and throws Error. The step has then not ended, and another call ends it with the other pushes.
  void step();
  /// How many steps this worker has ended, counting those of a checkpoint that it loaded.
  std::int64_t steps() const;
  /// Asks every shard, and waits for no other worker.
  Counters counters() const;

  /// Collective. Adds a checkpoint to `folder`, which all servers must see: every table and
  /// parameter with its optimizer's state and rate, as of the steps ended so far. If it throws, the
  /// folder's earlier checkpoints are whole, and the Error's kind says whether the job can go on.
  void save(const std::string& folder, const SaveOptions& options = {});
  /// Collective. Begins the same save, and returns while the servers write it. The next save, load
  /// or close waits for it. If it has failed and no get() has thrown that, the next save or close
  /// does its own work and then throws, and a load of that folder throws.
  Saving save_async(const std::string& folder, const SaveOptions& options = {});
  /// Collective. Restores the checkpoint that `folder` is, or else its latest whole one: this job's
  /// own, if it has saved there. Pushes and rates that no step has followed are discarded. Tables
  /// may be declared before or after. If a file is missing or damaged, or a table does not fit, it
  /// throws and nothing has changed. Trouble in the second pass over the files, which replaces the
  /// rows once the first has checked them, fails the job.
  Checkpoint load(const std::string& folder, const LoadOptions& options = {});
  /// What load() would restore, if there is anything.
  std::optional<Checkpoint> find_checkpoint(const std::string& folder);

  /// Collective. The sum or mean of the workers' tensors: the same bits on every worker.
  [[nodiscard]] Tensor allreduce(const Tensor& tensor, Reduce reduce = Reduce::sum,
                                 SumOrder order = SumOrder::any);
  /// The same for up to 4,096 tensors, position by position. Small ones travel together.
  [[nodiscard]] std::vector<Tensor> allreduce(const std::vector<Tensor>& tensors,
                                              Reduce reduce = Reduce::sum,
                                              SumOrder order = SumOrder::any);
  [[nodiscard]] std::vector<Tensor> allreduce(std::initializer_list<Tensor> tensors,
                                              Reduce reduce = Reduce::sum,
                                              SumOrder order = SumOrder::any) {
    return allreduce(std::vector<Tensor>(tensors), reduce, order);
  }
  /// The same for slices, in rank order: the ascending ids that any worker has, and their rows. A
  /// worker may have none, and counts in the mean all the same.
  [[nodiscard]] IndexedSlices allreduce(const IndexedSlices& slices, Reduce reduce = Reduce::sum);
  /// Collective. Overwrites `tensor` with that of worker `root`.
  void broadcast(const Tensor& tensor, int root = 0);

 private:
  friend struct detail::WorkerAccess;
  detail::Job& job() const;

  std::shared_ptr<detail::Job> job_;
};

}  // namespace gradsum
