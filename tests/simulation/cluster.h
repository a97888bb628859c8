#pragma once

#include <gradsum/worker/worker.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/src/replication/replica.h"
#include "tests/simulation/network.h"

namespace gradsum::simulation {

constexpr auto timeout = 16s;

/// Bugs to plant, to show that the checks can fail.
enum class Bug : std::uint8_t { none, early_acknowledgement, repeated_gradient, early_answer };

struct ClusterOptions {
  int servers = 2;
  int workers = 1;
  int replicas = 2;
  bool drop_workers = false;
  Consistency consistency{};
  Bug bug = Bug::none;
  bool verbose = false;
};

/// The real replicas, routers, clients and workers, on a simulated network. Server s is host s, and
/// has replica 0 of shard s and replica 1 of the shard before. The workers' hosts follow.
class Cluster {
 public:
  /// `compute` lets time pass for the worker.
  using Program = std::function<void(Worker&, const std::function<void(Clock::duration)>& compute)>;

  Cluster(Network& network, Random& random, const ClusterOptions& options, const Program& program);
  ~Cluster();

  const ClusterOptions& options() const { return options_; }
  void log(const std::string& event) const;

  bool up(int host) const { return up_[host]; }
  void crash(int host);
  /// A new server takes the place of one that has crashed.
  void replace(int server) { up_[server] = true; }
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

 private:
  class Line;
  class Unit;
  class Process;

  int host_of(int shard, int replica) const { return (shard + replica) % options_.servers; }
  Unit& unit(int shard, int replica);
  void tick();

  Network& network_;
  Random& random_;
  ClusterOptions options_;
  ps::Pace pace_{timeout};
  ThreadPool pool_{1};
  BufferPool buffers_;
  std::shared_ptr<ps::FileSystem> files_;
  std::vector<bool> up_;
  /// By shard and replica; null where there is none.
  std::vector<std::array<std::unique_ptr<Unit>, 2>> units_;
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace gradsum::simulation
