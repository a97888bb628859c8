#pragma once

#include <gradsum/worker/worker.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gradsum/worker/reader.h>
#include <list>
#include "ps/src/replication/session.h"
#include "tests/ps/memory_disk.h"
#include "tests/simulation/network.h"

namespace gradsum::simulation {

constexpr auto timeout = 16s;

constexpr std::size_t memory_bytes_max = 40'000;

/// Bugs to plant, to show that the checks can fail.
enum class Bug : std::uint8_t {
  none,
  early_acknowledgement,
  repeated_gradient,
  early_answer,
  any_moment
};

struct ClusterOptions {
  bool outlives_faults() const { return replicas > 1 || drop_workers; }

  int servers = 2;
  int workers = 1;
  int replicas = 2;
  bool drop_workers = false;
  Consistency consistency{};
  /// Each shard then refuses what would take it past `memory_bytes_max`.
  bool limits_memory = false;
  /// Whether the rows of some pulls take a while to come from their storage.
  bool slow_storage = false;
  /// Whether only a few rows of each shard are in memory, and the rest on its server's disk.
  bool spills = false;
  /// So many consecutive ranks count as one host in collectives.
  int workers_on_host = 1;
  /// How often the servers want the job saved, or 0.
  std::uint64_t save_interval_ms = 0;
  Bug bug = Bug::none;
  bool verbose = false;
};

/// The real sessions, routers, clients and workers, on a simulated network. Server s is host s, and
/// has replica 0 of shard s and replica 1 of the shard before. The workers' hosts follow, and
/// then that of a reader.
class Cluster {
 public:
  /// `compute` lets time pass for the worker.
  using Program = std::function<void(Worker&, const std::function<void(Clock::duration)>& compute)>;

  Cluster(Network& network, Random& random, const ClusterOptions& options, const Program& program);
  ~Cluster();

  const ClusterOptions& options() const { return options_; }
  void log(const std::string& event) const;

  /// Runs the next event, and the workers that it has brought a reply.
  void step();

  using ReaderProgram = std::function<void(const std::function<Reader()>& attach,
                                           const std::function<void(Clock::duration)>& rest)>;
  /// Once at most. The program is killed with the cluster.
  void start_reader(const ReaderProgram& program);
  const std::shared_ptr<ps::FileSystem>& files() const { return files_; }

  bool up(int host) const { return up_[host]; }
  void crash(int host);
  /// A new server takes the place of one that has crashed.
  void replace(int server) { up_[server] = true; }
  /// Its reads and writes fail from now on, or work again.
  void set_disk(int server, ps::MemoryDisk::Fault fault) {
    disks_[server]->fault = [fault] { return fault; };
  }
  bool has_bad_disk(int server) const {
    return disks_[server]->fault() != ps::MemoryDisk::Fault::none;
  }
  /// As on SIGTERM.
  void retire(int server);

  /// Whether every shard has all its replicas, and every running worker knows.
  bool healthy() const;
  bool running(int worker) const;
  /// What it threw, or empty.
  const std::string& error(int worker) const;
  std::uint64_t elections() const;
  /// Those of the latest epoch that have the rows, the primary first.
  std::vector<ps::Shard*> copies(int shard) const;

  /// What the workers have sent each other in collectives.
  struct Traffic {
    std::int64_t messages = 0;
    std::int64_t bytes_within_hosts = 0;
    std::int64_t bytes_between_hosts = 0;
  };
  const Traffic& traffic() const { return traffic_; }

 private:
  class Line;
  class Exchanger;
  class Process;
  class ReaderProcess;
  struct ReaderSeat {
    int server;
    std::unique_ptr<ps::Link> link;
    std::shared_ptr<ps::Respond> respond{};
    std::uint64_t latest_call = 0;
  };

  int host_of(int shard, int replica) const { return (shard + replica) % options_.servers; }
  ps::control::Join request_for(int shard, int replica, ps::control::Caller caller) const;
  /// Begins it, if the server has none.
  ps::Session& session_for(const ps::control::Join& request);
  ps::ShardOptions shard_options(const ps::control::Join& request);
  /// Null if its server does not hold it.
  ps::Replica* replica(int shard, int side) const;
  void seat_reader(int server, std::unique_ptr<ps::Link> link);
  void tick();

  Network& network_;
  Random& random_;
  ClusterOptions options_;
  ps::Timeouts timeouts_{timeout};
  ThreadPool pool_{1};
  BufferPool buffers_;
  std::shared_ptr<ps::FileSystem> files_;
  std::vector<bool> up_;
  std::vector<std::shared_ptr<ps::MemoryDisk>> disks_;
  /// By server; null until it is called.
  std::vector<std::unique_ptr<ps::Session>> sessions_;
  /// The pieces of collectives that are on their way, by sender and receiver.
  std::map<std::pair<int, int>, std::deque<Tensor>> parcels_;
  Traffic traffic_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::list<ReaderSeat> reader_seats_;
  std::unique_ptr<ReaderProcess> reader_;
};

}  // namespace gradsum::simulation
