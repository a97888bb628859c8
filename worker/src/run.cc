#include "worker/src/run.h"

#include <gradsum/worker/connect.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "core/src/fail.h"
#include "core/src/parallel.h"
#include "worker/src/launch/advice.h"
#include "worker/src/launch/launcher.h"
#include "worker/src/launch/standalone.h"

namespace gradsum {

using detail::Launcher;
using detail::Participant;

namespace {

/// What tells a job's workers from those of all other jobs, or empty if nothing does.
std::string job_name(const std::string& option, int size, const std::optional<Launcher>& launcher) {
  if (std::string given = detail::given_job_name(option); !given.empty()) return given;
  if (size == 1) return std::to_string(ps::random_id());
  return launcher && launcher->size == size ? launcher->identity : "";
}

ps::Roles worker_roles(int rank, int size, const std::optional<Launcher>& launcher) {
  const bool launched = launcher && launcher->rank == rank && launcher->size == size;
  return {.rank = rank,
          .ranks = size,
          .local_rank = launched ? launcher->local_rank.value_or(rank) : rank};
}

std::string describe_launch(const Launcher& launcher) {
  return fmt::format("this is one of {} processes started by {}",
                     launcher.size > 1 ? std::to_string(*launcher.size) : "several", launcher.name);
}

/// Makes one job of a launcher's processes that MPI has not joined, which takes standalone servers.
std::unique_ptr<detail::Ranks> join_without_mpi(const RunOptions& options, const Launcher& launcher,
                                                const BufferPool& buffers) {
  if (options.connect.empty()) {
    fail(
        "run: {}, and MPI does not join them, so each would be a job of its own. Start "
        "gradsum-server and give its address as connect (gradsum-train --connect), or {}. "
        "From Python, it is enough to have PyTorch and to set MASTER_ADDR and MASTER_PORT",
        describe_launch(launcher), detail::mpi_launch_remedy());
  }
  if (!launcher.has_place()) {
    fail("run: {}, which does not say both rank and size. Call connect with them, or {}",
         describe_launch(launcher), detail::mpi_launch_remedy());
  }
  const int size = launcher.size.value_or(1);
  const std::string name = job_name({}, size, launcher);
  if (name.empty()) {
    fail(
        "run: {}, and nothing tells them from those of another job. Set GRADSUM_JOB to a name that "
        "no other job has, or {}",
        describe_launch(launcher), detail::mpi_launch_remedy());
  }
  return std::make_unique<detail::Standalone>(
      options, worker_roles(launcher.rank.value_or(0), size, launcher), name, buffers);
}

/// Refuses the mistakes that can be seen before any server is called.
void validate_servers(const ConnectOptions& options) {
  detail::validate_servers(options.servers, "connect");
  if (std::ssize(options.servers) < options.replicas) {
    fail("connect: replicas={} needs at least as many servers, got {}", options.replicas,
         options.servers.size());
  }
  if (!options.tls_ca_file.empty()) ps::client_tls(options.tls_ca_file);
}

}  // namespace

std::string detail::given_job_name(const std::string& option) {
  const char* variable = std::getenv("GRADSUM_JOB");
  return option.empty() && variable != nullptr ? variable : option;
}

void detail::validate_servers(const std::vector<std::string>& servers, const char* operation) {
  if (servers.empty()) fail("{}: expected at least one server, got none", operation);
  for (const std::string& server : servers) {
    if (ps::parse_address(server, operation).port == 0)
      fail("{}: expected a port from 1, got {:?}", operation, server);
    if (std::ranges::count(servers, server) > 1) fail("{}: {} is listed twice", operation, server);
  }
}

std::variant<std::unique_ptr<Participant>, int> detail::join_launch(
    const RunOptions& options, const std::optional<Rendezvous>& rendezvous) {
  std::optional<Launcher> launcher = find_launcher();
  if (launcher) advise_on_launch(*launcher, options);
  const BufferPool buffers;
  RunOptions own = options;
  std::unique_ptr<Ranks> ranks = join_ranks(options, launcher, buffers);
  if (rendezvous) {
    // PyTorch may know a place that the environment does not tell.
    if (!launcher) launcher = Launcher{.name = "PyTorch"};
    launcher->rank = rendezvous->rank;
    launcher->size = rendezvous->size;
  }
  // A communicator of one rank is its owner's choice.
  const bool unjoined = !ranks && !options.communicator && launcher && launcher->has_several();
  if (unjoined && rendezvous && options.connect.empty()) {
    if (outlives_faults(options)) {
      fail(
          "run: {}, and such ranks cannot outlive one another. For replicas=2 or drop_workers, "
          "start gradsum-server programs and give their addresses as connect",
          describe_launch(*launcher));
    }
    ranks = join_over_tcp(options, *rendezvous, buffers);
  } else if (unjoined) {
    ranks = join_without_mpi(options, *launcher, buffers);
    if (own.threads == 0 && launcher->local_size > 1 && !is_pinned()) {
      own.threads = std::max(1, allowed_processors() / launcher->local_size.value_or(1));
    }
  }
  if (!ranks && !options.connect.empty()) {
    ranks = std::make_unique<Standalone>(options, ps::Roles(), job_name({}, 1, launcher), buffers);
  }
  if (!ranks) ranks = std::make_unique<Alone>();
  if (const std::optional<int> status = ranks->serve_alone()) return *status;
  auto participant = std::make_unique<Participant>(own, std::move(ranks), buffers);
  if (participant->is_worker()) return participant;
  return participant->run({});
}

int detail::run_launch(const RunOptions& options, const std::optional<Rendezvous>& rendezvous,
                       const std::function<void(Worker&)>& function) {
  try {
    validate(options, "run");
    const auto joined = join_launch(options, rendezvous);
    if (const int* status = std::get_if<int>(&joined)) return *status;
    return std::get<std::unique_ptr<Participant>>(joined)->run(function);
  } catch (const std::exception& error) {
    fmt::print(stderr, "gradsum: {}\n", error.what());
    return 1;
  }
}

int run(const RunOptions& options, const std::function<void(Worker&)>& function) {
  return detail::run_launch(options, std::nullopt, function);
}

Worker connect(const ConnectOptions& options) {
  const RunOptions own = {.consistency = options.consistency,
                          .connect = options.servers,
                          .token = options.token,
                          .tls_ca_file = options.tls_ca_file,
                          .threads = options.threads,
                          .timeout_ms = options.timeout_ms,
                          .interrupted = options.interrupted,
                          .replicas = options.replicas,
                          .drop_workers = options.drop_workers,
                          .timeline = options.timeline,
                          .late_timeout_ms = options.late_timeout_ms,
                          .shared_memory = options.shared_memory};
  detail::validate(own, "connect");
  if (options.rank < 0 || options.rank >= options.size) {
    fail("connect: expected a rank from 0 to size - 1, got rank {} and size {}", options.rank,
         options.size);
  }
  validate_servers(options);
  const std::optional<Launcher> launcher = detail::find_launcher();
  if (options.size == 1 && launcher && launcher->has_several() && options.job.empty()) {
    fail(
        "connect: {}, but size is 1, so each would be a job of its own. Give rank and size, or a "
        "job name in this call if it is meant to work alone",
        describe_launch(*launcher));
  }
  const std::string name = job_name(options.job, options.size, launcher);
  if (name.empty()) {
    fail(
        "connect: a job of {} workers needs a name, or they could mix with those of another. Give "
        "all of them the same job, or set GRADSUM_JOB, or start exactly these with mpirun, "
        "torchrun or srun",
        options.size);
  }
  if (launcher) detail::advise_on_launch(*launcher, own);
  const ps::Roles roles = worker_roles(options.rank, options.size, launcher);
  const BufferPool buffers;
  try {
    return Participant::into_worker(std::make_unique<Participant>(
        own, std::make_unique<detail::Standalone>(own, roles, name, buffers), buffers));
  } catch (const Error& error) {
    throw Error(error.what(), Error::Kind::job_failed);
  }
}

Worker local(const LocalOptions& options) {
  const RunOptions own = {.threads = options.threads,
                          .spill = options.spill,
                          .memory_bytes_max = options.memory_bytes_max};
  detail::validate(own, "local");
  if (const auto launcher = detail::find_launcher()) detail::advise_on_launch(*launcher, own);
  return Participant::into_worker(
      std::make_unique<Participant>(own, std::make_unique<detail::Alone>(), BufferPool()));
}

int launcher_rank() {
  const std::optional<Launcher> launcher = detail::find_launcher();
  return launcher ? launcher->rank.value_or(0) : 0;
}

}  // namespace gradsum
