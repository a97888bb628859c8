#pragma once

#include <gradsum/worker/run.h>

#include <memory>
#include <optional>
#include <string>

#include "worker/src/job.h"
#include "worker/src/launch/ranks.h"

namespace gradsum::detail {

/// Throws Error, starting with `operation`, for an option that is out of range.
void validate(const RunOptions& options, const char* operation);

/// What carries `rank`'s spans into the options' timeline, or null if there is none. Throws Error.
std::shared_ptr<ps::CounterRegistry> timeline_registry(const RunOptions& options, int rank);
std::size_t memory_limit(const RunOptions& options);
/// Null without `spill`. Throws Error, starting with `option`, if that cannot be used.
std::shared_ptr<ps::SpillDisk> spill_disk(const RunOptions& options, const std::string& option);

/// All that one process holds for one job: its threads, its node and, on a worker, the Job.
class Participant {
 public:
  /// `options` are valid.
  Participant(const RunOptions& options, std::unique_ptr<Ranks> ranks, BufferPool buffers);

  /// Serves, or calls `function` and leaves. Returns an exit status when all ranks have finished.
  int run(const std::function<void(Worker&)>& function);

  // run() in parts, for a caller that has no function to give.
  bool is_worker() const { return roles_.rank < roles_.workers(); }
  /// Only on a worker, and once. The result must be dropped before this participant is.
  Worker start_worker();
  /// Leaves the job, unless that has failed, and serves until all ranks have finished. Prints and
  /// returns the job's failure, if it has one.
  std::optional<std::string> leave();

  /// A worker that owns `participant`, and leaves the job when it is destroyed.
  static Worker into_worker(std::unique_ptr<Participant> participant);

 private:
  void start_job();
  /// Fails the job if `work` throws.
  void attempt(const std::function<void()>& work);
  void finish();
  /// The second half of leave().
  std::optional<std::string> conclude();

  std::unique_ptr<Ranks> ranks_;
  ps::Roles roles_;
  Consistency consistency_;
  bool drop_workers_;
  bool outlives_faults_;
  bool standalone_;
  BufferPool buffers_;
  ThreadPool pool_;
  std::shared_ptr<ps::CounterRegistry> registry_;
  ps::Node node_;
  /// It lasts until all ranks have finished, because the others' NCCL may route through this one's.
  std::shared_ptr<Job> job_;
};

}  // namespace gradsum::detail
