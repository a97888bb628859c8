#pragma once

#include <gradsum/worker/worker.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gradsum {

enum class Transport : std::uint8_t { mpi, tcp };

struct RunOptions {
  /// The last `servers` ranks only serve. With 0, every rank is a worker and also holds a shard.
  int servers = 0;
  /// "sync", "stale:N" or "async".
  std::string consistency = "sync";
  /// What carries pulls and pushes between the ranks. Collectives always use MPI.
  Transport transport = Transport::mpi;
  /// For Transport::tcp: the network interface to listen on, such as "eth0".
  std::string tcp_interface{};
  /// "host:port" of standalone servers to use instead: every rank is then a worker only.
  std::vector<std::string> connect{};
  /// For `connect`, as in ConnectOptions.
  std::string token{};
  std::string tls_ca_file{};
  /// Threads for each rank. 0 shares out the processors of its affinity mask among the ranks that
  /// have the same mask.
  int threads = 0;
  /// How long another process may be silent before the job fails. A live one sends heartbeats.
  std::int64_t timeout_ms = 60'000;
  /// `MPI_Comm_c2f` of the communicator to run on, in a program that has initialised MPI itself.
  /// MPI_COMM_WORLD if absent. gradsum works on a duplicate. With no servers, ask for
  /// MPI_THREAD_MULTIPLE, or a shard answers only while its worker is inside a gradsum call.
  std::optional<int> communicator{};
  /// A worker with this many bytes of requests and replies in flight waits before it asks for more.
  std::int64_t queue_bytes_max = std::int64_t{64} << 20;
  /// Larger transfers are cut into pieces of this size, from 8 bytes to 1 GiB.
  std::int64_t chunk_bytes_max = std::int64_t{1} << 20;
  /// Asked about every 50 ms, on the waiting thread, during a long wait. True fails the job.
  std::function<bool()> interrupted{};
  // The next two need Transport::tcp or `connect`.
  /// With 2, each shard lives on two servers, and the job outlives the loss of either.
  int replicas = 1;
  /// Go on without a worker that dies, or that the others have waited for until the timeout.
  bool drop_workers = false;
  /// A file for a timeline of all ranks, which Perfetto opens.
  std::string timeline{};
  /// How long a call waits for a worker that is alive but late, as during a long evaluation.
  std::int64_t late_timeout_ms = 1'800'000;
  /// Whether rows go through shared memory between the processes of one host.
  bool shared_memory = true;
  /// A folder on a local disk, for the rows that pass `memory_bytes_max`.
  std::string spill{};
  /// For the tables of each rank that holds a shard. Without `spill`, a push past it is refused.
  std::optional<std::int64_t> memory_bytes_max{};
};

/// Runs a job: every rank calls it, and it calls `function` on the workers. Without mpirun the
/// process is the only worker and embeds the server, whatever `servers` says.
///
/// Returns an exit status when all ranks have finished. If any rank throws, the others' calls
/// throw too, every rank prints the message to stderr, and the status is 1 everywhere. A rank that
/// has not stopped 1.5 seconds later is ended with MPI_Abort, and the job with it; so is one that
/// waits past the timeout for the others to call run.
int run(const RunOptions& options, const std::function<void(Worker&)>& function);

}  // namespace gradsum
