#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>

#include <memory>
#include <span>
#include <vector>

#include <gradsum/ps/consistency.h>
#include "core/src/fail.h"
#include "core/src/memory.h"
#include "ps/src/node/node.h"
#include "worker/src/collectives/communicator.h"
#include "worker/src/gpu/late_checks.h"
#include "worker/src/helper.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

class GpuTable;
class Group;
class Saves;
class Variable;

struct JobOptions {
  int rank = 0;
  int workers = 1;
  int shards = 1;
  /// How many lower ranks are on this one's host.
  int local_rank = 0;
  Consistency consistency{};
  /// Whether the servers are programs of their own, where a relative path means something else.
  bool standalone = false;
  /// Whether the only shard runs on the worker's own thread.
  bool embedded = false;
  /// Whether the job goes on without a worker that dies.
  bool drop_workers = false;
  /// Whether a request may have to be sent again, or to another replica.
  bool outlives_faults = drop_workers;
  /// Whether the shards have processes of their own, and are no fewer than the workers.
  bool idle_shards = false;
  /// Whether a second thread may prepare and send what is fetched ahead.
  bool helper = false;
  /// The memory for gradients, if it may be shared with servers.
  std::optional<BufferPool> outgoing{};
};

/// The rows of one message: enough to hide its cost, and few enough to stay in a cache.
constexpr std::size_t piece_bytes = std::size_t{512} << 10;

/// One shard's answer to a call that is complete. Throws Error if it is of another kind.
template <class Answer>
const Answer& answer_of(const ps::Call& call, int shard) {
  const auto* answer = std::get_if<Answer>(&call.replies[shard]);
  if (answer == nullptr) fail("{}: server {} gave the wrong kind of answer", call.operation, shard);
  return *answer;
}

/// What a worker and its handles share. Handles hold it weakly, so it ends with the worker.
class Job : public std::enable_shared_from_this<Job> {
 public:
  /// `node` and `pool` outlive the job. A job of one worker needs no communicator.
  Job(JobOptions options, ps::Node& node, ThreadPool& pool, BufferPool buffers,
      std::unique_ptr<Communicator> communicator);
  ~Job();

  int rank() const { return options_.rank; }
  int workers() const { return options_.workers; }
  int shards() const { return options_.shards; }
  const Consistency& consistency() const { return options_.consistency; }
  /// The N of stale:N, and otherwise 0.
  std::uint32_t slack() const { return options_.consistency.slack; }
  bool standalone() const { return options_.standalone; }
  bool embedded() const { return options_.embedded; }
  bool outlives_faults() const { return options_.outlives_faults; }
  bool idle_shards() const { return options_.idle_shards; }
  ps::Node& node() const { return node_; }
  /// Gradients that have left before their step count towards the queue's limit with that step.
  void count_early(std::span<const ps::Update> updates);
  ThreadPool& pool() const { return pool_; }
  int local_rank() const { return options_.local_rank; }
  /// Collective. Makes the communicator for `device` ready for these members, unless it is.
  void connect(const Group& group, const Device& device);
  /// Waits for the sums that the GPU's communicator has started.
  void finish_sums() const;
  Communicator& communicator(const Device& device) const {
    return device.is_cuda() ? *gpu_communicator_ : *communicator_;
  }
  /// Throws Error if earlier collectives have used another GPU.
  void require_linkable(const Device& device) const;
  const BufferPool& buffers() const { return buffers_; }
  /// For gradients that go to the shards.
  const BufferPool& outgoing() const { return options_.outgoing ? *options_.outgoing : buffers_; }
  /// Null if there is none.
  Helper* helper() { return options_.helper ? &helper_ : nullptr; }
  LookupPool& lookups() { return lookups_; }
  Saves& saves() const { return *saves_; }
  LateChecks& late_checks() { return late_checks_; }

  /// A tensor from the pool of buffers.
  Tensor allocate(const Shape& shape, DType dtype = DType::float32,
                  const Device& device = {}) const;
  /// A float32 one from outgoing().
  Tensor allocate_outgoing(const Shape& shape) const;
  /// A request for each shard, which `make(shard)` gives.
  template <class Make>
  ps::Client::Outbox to_each_shard(const Make& make) const {
    ps::Client::Outbox requests(static_cast<std::size_t>(shards()));
    for (int shard = 0; shard < shards(); ++shard) requests[shard] = {shard, 0, make(shard)};
    return requests;
  }
  ps::Client::Outbox to_all_shards(const ps::Request& request) const {
    return to_each_shard([&](int /*shard*/) { return request; });
  }
  /// Waits for `call`, and throws Error if a shard refused it.
  void complete(const ps::Call& call) const;
  /// These start a call and complete it.
  std::shared_ptr<const ps::Call> ask(const char* operation, ps::Client::Outbox requests,
                                      std::size_t bytes = 0) const;
  std::shared_ptr<const ps::Call> ask_all(const char* operation, const ps::Request& request) const {
    return ask(operation, to_all_shards(request));
  }
  template <class Answer>
  Answer ask_one(const char* operation, int shard, ps::Request request) const {
    return answer_of<Answer>(*ask(operation, {{shard, 0, std::move(request)}}), shard);
  }

  std::shared_ptr<Variable> declare(const ps::Declaration& declaration);
  /// Declares a table of a checkpoint, unless its name is taken.
  void inherit(ps::Declaration declaration);
  /// Collective. Takes back the declarations from number `table` on, here and on all shards.
  void retract(std::uint32_t table);
  std::span<const std::shared_ptr<Variable>> variables() const { return variables_; }
  std::span<GpuTable* const> gpu_tables() const { return gpu_tables_; }
  /// Collective. Has the shards move an inherited table to the device of `options`.
  void move_to_gpu(std::uint32_t table, const TableOptions& options);

  void step();
  std::uint64_t steps() const { return steps_; }
  /// Waits until all but this worker's last `open_max` steps are applied.
  void finish_steps(std::size_t open_max = 0);
  /// Collective. Waits until all steps are applied, and then what all workers' caches hold back.
  /// They are empty afterwards.
  void settle();
  /// Waits until all its steps are applied, and then sends `updates`: one for each shard, or none.
  void flush(std::span<ps::Update> updates, ps::Flush::When when);
  /// After a load.
  void restart_at(std::uint64_t step, std::vector<std::uint64_t> runs) {
    steps_ = loaded_step_ = step;
    loaded_runs_ = std::move(runs);
  }
  /// As in Checkpoint, for the tables as they are. There are none before a first step or load.
  std::vector<std::uint64_t> runs() const {
    return steps_ == loaded_step_ ? loaded_runs_ : std::vector{run_};
  }
  /// A number for the reservations of one call.
  std::uint64_t new_ticket() { return ++tickets_; }
  /// Hands over what no step has carried, and tells the shards not to wait for this worker. A
  /// second call does nothing, even if the first threw.
  void leave();
  bool left() const { return left_; }

 private:
  struct OpenStep {
    std::uint64_t number;
    std::shared_ptr<const ps::Call> call;
  };

  void list_gpu_tables();
  void end_step(bool leaving);
  /// Sends one to each shard, and waits for the answers. Trouble fails the job.
  void send_flushes(std::span<ps::Flush> flushes);
  /// Starts the call that ends a step, with `outgoing_`.
  std::shared_ptr<const ps::Call> send(bool leaving, std::size_t bytes);

  JobOptions options_;
  ps::Node& node_;
  ThreadPool& pool_;
  BufferPool buffers_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<Communicator> gpu_communicator_;
  bool connected_ = false;
  std::optional<int> linked_gpu_;
  LookupPool lookups_;
  std::vector<std::shared_ptr<Variable>> variables_;
  std::vector<GpuTable*> gpu_tables_;
  LateChecks late_checks_;
  std::unique_ptr<Saves> saves_;
  std::uint64_t steps_ = 0;
  std::uint64_t run_ = 0;
  std::uint64_t loaded_step_ = 0;
  std::vector<std::uint64_t> loaded_runs_;
  /// Steps that were sent and not waited for, oldest first.
  RecycledDeque<OpenStep> open_steps_;
  /// Whether steps are staged on all shards before they are committed on any.
  bool two_rounds_ = options_.drop_workers;
  std::uint64_t tickets_ = 0;
  bool is_leaving_ = false;
  bool left_ = false;
  // The ending step for each shard, and one variable's part of it. Members, to keep their memory.
  std::vector<ps::Step> outgoing_;
  ps::Updates updates_;
  std::size_t early_bytes_ = 0;
  /// Last, since its errands use the rest.
  Helper helper_;
};

}  // namespace gradsum::detail
