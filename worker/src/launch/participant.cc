#include "worker/src/launch/participant.h"

#include <unistd.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "ps/src/checkpoint/file_system.h"
#include "ps/src/disk/spill_folder.h"
#include "ps/src/metrics/counter_registry.h"
#include "ps/src/system/secrets.h"

namespace gradsum::detail {
namespace {

std::optional<ps::ClientOptions> client_options(const RunOptions& options, const Ranks& ranks) {
  const ps::Roles roles = ranks.roles();
  if (roles.rank >= roles.workers()) return std::nullopt;
  ps::ClientOptions client = {.timeout = std::chrono::milliseconds(options.timeout_ms),
                              .queue_bytes_max = static_cast<std::size_t>(options.queue_bytes_max),
                              .drops_workers = options.drop_workers,
                              .log = log_of(roles),
                              .late_timeout = std::chrono::milliseconds(options.late_timeout_ms)};
  client.shard_names = ranks.remote_shards();
  if (!client.shard_names.empty()) return client;
  const char* caveat = ranks.allows_threads() || roles.servers > 0
                           ? ""
                           : ", whose shard only answers inside gradsum's calls because MPI was "
                             "initialised without MPI_THREAD_MULTIPLE";
  for (int shard = 0; shard < roles.shards(); ++shard) {
    client.shard_names.push_back(roles.name_shard(shard) + caveat);
  }
  return client;
}

std::optional<ps::ShardOptions> shard_options(const RunOptions& options, const Ranks& ranks,
                                              ThreadPool& pool, const BufferPool& buffers,
                                              std::shared_ptr<ps::CounterRegistry> registry) {
  const ps::Roles roles = ranks.roles();
  const int shard = roles.shard_of_rank(roles.rank);
  if (shard < 0 || !ranks.remote_shards().empty()) return std::nullopt;
  return ps::ShardOptions{.shard = shard,
                          .shards = roles.shards(),
                          .workers = roles.workers(),
                          .pool = &pool,
                          .buffers = buffers,
                          .files = ps::real_files(),
                          .memory_bytes_max = memory_limit(options),
                          .reserves = options.memory_bytes_max.has_value(),
                          .registry = std::move(registry),
                          .run = ps::random_id(),
                          .replies = ranks.outgoing().value_or(buffers),
                          .spill = {spill_disk(options, "spill")}};
}

}  // namespace

void validate(const RunOptions& options, const char* operation) {
  const auto require = [&](const char* name, std::int64_t value, std::int64_t low,
                           std::int64_t high) {
    if (value < low || value > high) {
      fail("{}: expected {} from {} to {}, got {}", operation, name, low, high, value);
    }
  };
  require("servers", options.servers, 0, 1 << 20);
  require("threads", options.threads, 0, 1024);
  require("timeout_ms", options.timeout_ms, 1, std::int64_t{1} << 40);
  require("late_timeout_ms", options.late_timeout_ms, 1, std::int64_t{1} << 40);
  require("queue_bytes_max", options.queue_bytes_max, 1, std::int64_t{1} << 40);
  require("chunk_bytes_max", options.chunk_bytes_max, 8, 1 << 30);
  require("replicas", options.replicas, 1, 2);
  if (outlives_faults(options) && options.connect.empty() && options.transport != Transport::tcp) {
    fail("{}: {} needs the tcp transport or standalone servers", operation,
         options.replicas > 1 ? "replicas=2" : "drop_workers");
  }
  if (options.memory_bytes_max)
    require("memory_bytes_max", *options.memory_bytes_max, 1 << 20, std::int64_t{1} << 50);
  if (!options.connect.empty() && (options.memory_bytes_max || !options.spill.empty())) {
    fail(
        "{}: with connect the servers hold the tables, so give spill and memory_bytes_max to "
        "gradsum-server, as --spill and --memory-bytes-max",
        operation);
  }
  if (!options.spill.empty() && !options.memory_bytes_max)
    fail("{}: spill needs memory_bytes_max, the memory beyond which rows go to the disk",
         operation);
  spill_disk(options, fmt::format("{}: spill", operation));
  parse_consistency(options.consistency, operation);
  if (!options.timeline.empty()) ps::Timeline::require_writable(options.timeline, operation);
}

std::size_t memory_limit(const RunOptions& options) {
  return options.memory_bytes_max ? static_cast<std::size_t>(*options.memory_bytes_max) : SIZE_MAX;
}

std::shared_ptr<ps::SpillDisk> spill_disk(const RunOptions& options, const std::string& option) {
  if (options.spill.empty()) return nullptr;
  return ps::open_spill_folder(options.spill, option, memory_limit(options));
}

std::shared_ptr<ps::CounterRegistry> timeline_registry(const RunOptions& options, int rank) {
  if (options.timeline.empty()) return nullptr;
  return std::make_shared<ps::CounterRegistry>(
      std::make_shared<ps::Timeline>(options.timeline, rank));
}

Participant::Participant(const RunOptions& options, std::unique_ptr<Ranks> ranks,
                         BufferPool buffers)
    : ranks_(std::move(ranks)),
      roles_(ranks_->roles()),
      consistency_(parse_consistency(options.consistency, "run")),
      drop_workers_(options.drop_workers),
      outlives_faults_(outlives_faults(options)),
      standalone_(!options.connect.empty()),
      buffers_(std::move(buffers)),
      pool_(options.threads > 0 ? options.threads
                                : std::max(1, allowed_processors() / ranks_->neighbours())),
      registry_(timeline_registry(options, roles_.rank)),
      node_(ranks_->transport(), client_options(options, *ranks_),
            shard_options(options, *ranks_, pool_, buffers_, registry_), label_of(roles_)) {
  node_.set_interrupted(options.interrupted);
  if (roles_.ranks > 1) node_.set_origin(fmt::format(" (on rank {})", roles_.rank));
  if (registry_) node_.set_timeline(registry_->timeline());
}

int Participant::run(const std::function<void(Worker&)>& function) {
  attempt([&] {
    if (!is_worker()) return node_.serve();
    Worker worker = start_worker();
    function(worker);
    job_->leave();
  });
  return conclude() ? 1 : 0;
}

Worker Participant::start_worker() {
  start_job();
  return Worker(job_);
}

std::optional<std::string> Participant::leave() {
  if (!node_.failure()) attempt([&] { job_->leave(); });
  return conclude();
}

std::optional<std::string> Participant::conclude() {
  node_.report();
  finish();
  node_.report();
  return node_.failure();
}

Worker Participant::into_worker(std::unique_ptr<Participant> participant) {
  participant->start_job();
  Job* const job = participant->job_.get();
  const auto leave = [unwinding = std::uncaught_exceptions(),
                      process = getpid()](Participant* released) {
    // A forked child has none of the worker's threads, and must not leave in its parent's name.
    if (getpid() != process) return;
    const std::unique_ptr<Participant> self(released);
    // What went wrong before this point has been thrown to the caller.
    const bool told = self->node_.failure().has_value();
    self->attempt([&] {
      if (!self->job_->left() && std::uncaught_exceptions() > unwinding) {
        fail("the worker was destroyed by an exception");
      }
      self->job_->leave();
    });
    if (!told && std::uncaught_exceptions() <= unwinding) self->node_.report();
    self->attempt([&] { self->finish(); });
  };
  return Worker({std::shared_ptr<Participant>(participant.release(), leave), job});
}

void Participant::start_job() {
  const auto remote = static_cast<int>(ranks_->remote_shards().size());
  node_.set_heartbeats(remote > 0 || roles_.ranks > 1);
  if (ranks_->allows_threads()) node_.start_background();
  const int shards = remote > 0 ? remote : roles_.shards();
  const bool embedded = remote == 0 && roles_.ranks == 1;
  const JobOptions place = {
      .rank = roles_.rank,
      .workers = roles_.workers(),
      .shards = shards,
      .local_rank = roles_.local_rank,
      .consistency = consistency_,
      .standalone = standalone_,
      .embedded = embedded,
      .drop_workers = drop_workers_,
      .outlives_faults = outlives_faults_,
      .idle_shards = (standalone_ || roles_.servers > 0) && shards >= roles_.workers(),
      .helper = embedded ? pool_.size() > 1 : ranks_->allows_threads(),
      .outgoing = ranks_->outgoing()};
  job_ = std::make_shared<Job>(place, node_, pool_, buffers_, ranks_->communicator(node_));
}

void Participant::attempt(const std::function<void()>& work) {
  const auto abort = [&](const char* what) { node_.abort(what + node_.origin()); };
  try {
    work();
  } catch (const std::exception& error) {
    abort(error.what());
  } catch (...) {
    abort("the worker threw something that is not a std::exception");
  }
}

void Participant::finish() {
  node_.stop_background();
  // The ranks wait until no message is in flight between them.
  if (ranks_->remote_shards().empty()) node_.set_heartbeats(false);
  node_.finish_save();
  ranks_->finish(node_);
}

}  // namespace gradsum::detail
