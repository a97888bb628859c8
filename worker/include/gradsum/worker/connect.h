#pragma once

#include <gradsum/worker/worker.h>

#include <cstdint>
#include <functional>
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
  /// The same on all workers of a job. Jobs of several workers that may start at the same time on
  /// one server need different names.
  std::string job{};
  // These are as in RunOptions too.
  int replicas = 1;
  bool drop_workers = false;
  std::string timeline{};
  std::int64_t late_timeout_ms = 1'800'000;
};

/// Joins a job on standalone servers, with no MPI. It waits up to the timeout for them to start
/// and to finish earlier jobs, but not for the other workers.
Worker connect(const ConnectOptions& options);

struct LocalOptions {
  int threads = 0;
};

/// A job of one worker with an embedded server.
Worker local(const LocalOptions& options = {});

}  // namespace gradsum
