#pragma once

#include <gradsum/worker/worker.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gradsum {

struct ConnectOptions {
  /// "host:port" of each gradsum-server, in the same order on every worker.
  std::vector<std::string> servers{};
  int rank = 0;
  /// The number of workers.
  int size = 1;
  /// Empty takes GRADSUM_TOKEN from the environment, if it is set.
  std::string token{};
  /// A PEM file. With it the connections use TLS, and the servers' certificates must lead to it
  /// and be for the hosts in `servers`.
  std::string tls_ca_file{};
  // These are as in RunOptions.
  std::string consistency = "sync";
  int threads = 0;
  std::int64_t timeout_ms = 60'000;
  std::function<bool()> interrupted{};
  /// A name that all workers of the job give, and no other job that uses the servers at the same
  /// time. Empty takes GRADSUM_JOB from the environment, or else a name for the launch, if mpirun,
  /// torchrun or srun started `size` processes. Several workers with no name are refused.
  std::string job{};
  // These are as in RunOptions too.
  int replicas = 1;
  bool drop_workers = false;
  std::string timeline{};
  std::int64_t late_timeout_ms = 1'800'000;
  bool shared_memory = true;
};

/// Joins a job on standalone servers, with no MPI. It waits up to the timeout for them to start
/// and to finish earlier jobs, but not for the other workers.
///
/// Throws an Error of the kind `refused` for a mistake in the options, and `job_failed` if the job
/// could not begin. One of several processes of a launcher must give `rank` and `size`, or else
/// have a `job` name or GRADSUM_JOB, which says that it is meant to work alone.
Worker connect(const ConnectOptions& options);

/// These are as in RunOptions.
struct LocalOptions {
  int threads = 0;
  std::string spill{};
  std::optional<std::int64_t> memory_bytes_max{};
};

/// A job of one worker with an embedded server, whatever started the process.
Worker local(const LocalOptions& options = {});

/// The number of this process among those that mpirun, torchrun or srun has started, or 0 without a
/// launcher. It needs no job, so a program can use it to print its help only once.
int launcher_rank();

}  // namespace gradsum
