#pragma once

#include <vector>

#include "tests/simulation/cluster.h"

namespace gradsum::simulation {

/// Inflicts a few faults, and undoes each after a while, except the death of a worker.
///
/// Tame faults come one at a time, each when the cluster has recovered from the last, and are only
/// those that the job is promised to outlive. Wild ones overlap, and may end it.
class Faults {
 public:
  Faults(Network& network, Random& random, Cluster& cluster, bool wild);

  /// Whether none is in force.
  bool calm() const { return in_force_ == 0; }
  /// Whether the worker was killed, or stalled for so long that it may be dropped.
  bool struck(int worker) const { return struck_[worker]; }

 private:
  void consider();
  void strike_server(int server);
  void strike_worker(int worker);
  void isolate(int host, bool parted);
  /// Logs the fault, and undoes it after `time`.
  void lasts(const std::string& fault, Clock::duration time, std::function<void()> undo);

  Network& network_;
  Random& random_;
  Cluster& cluster_;
  bool wild_;
  int left_;
  int in_force_ = 0;
  /// Since when the cluster has been healthy.
  Clock::time_point quiet_since_;
  std::vector<bool> struck_;
};

}  // namespace gradsum::simulation
