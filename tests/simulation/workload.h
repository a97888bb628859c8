#pragma once

#include <gradsum/gradsum.h>

#include <cstdint>
#include <vector>

#include <optional>
#include <set>
#include <string>
#include "tests/simulation/cluster.h"

namespace gradsum::simulation {

using Ids = std::vector<std::int64_t>;

/// Ids are below this.
constexpr std::int64_t ids_count = 24;

/// What a worker pushes in one step.
struct Batch {
  /// With repeats. Each adds 1 to the worker's own column of its row in the ledger, which so counts
  /// every push of every worker. A parameter of one element for each worker counts the steps.
  Ids ledger;
  /// Distinct, with a gradient of two values for each, for the weights.
  Ids ids;
  std::vector<float> gradients;
};

/// What a worker pulled of all ids, after it had ended `steps` steps.
struct Sight {
  int worker = 0;
  int steps = 0;
  /// A collective has come since its last step.
  bool met = false;
  /// How many steps each worker had begun to end by then.
  std::vector<int> begun{};
  std::vector<float> ledger{};
  std::vector<float> weights{};
  std::vector<float> tally{};
};

/// What a reader has seen in one call, or what a checkpoint has. A call leaves some tables out.
struct Glimpse {
  std::string who;
  int step = 0;
  std::vector<float> ledger{};
  std::vector<float> weights{};
  std::vector<float> roster{};
};

/// A job's random plan, and what happened to it.
struct Workload {
  Workload(Random& source, const ClusterOptions& cluster, bool may_fail);

  /// A worker's program.
  void run(Worker& worker, const std::function<void(Clock::duration)>& compute);

  /// A reader's.
  void watch(const std::function<Reader()>& attach,
             const std::function<void(Clock::duration)>& rest);
  void finish(const std::optional<Saving>& saving);

  /// Makes a call for which no shard has room. It must change nothing.
  void ask_too_much(Worker& worker, const Table& ballast, int kind);

  Random& random;
  TableOptions ledger;
  TableOptions weights;
  /// By worker and step. Workers have different numbers of steps.
  std::vector<std::vector<Batch>> batches;
  /// After how many steps all workers allreduce, and save and load; or negative.
  std::vector<int> meetings;
  int reload_at = -1;
  /// The same for an earlier save, on which that one is an increment.
  int save_at = -1;
  /// Whether the shards have a limit, which the workers now and then try to pass.
  bool limits_memory;
  /// Whether the workers prefetch what they pull.
  bool looks_ahead;
  /// Whether each meeting is followed by a save in the background.
  bool saves_async = false;
  /// What all ids of the roster have before each step of worker 0, which assigns or erases them at
  /// once. Empty if it never does.
  std::vector<float> roster;

  std::vector<Sight> sights;
  std::vector<Glimpse> glimpses;
  /// Why the reader's pulls have failed.
  std::vector<std::string> reader_errors;
  /// The steps of the saves in the background that have succeeded, and how many have not.
  std::set<std::int64_t> saved_steps;
  int failed_saves = 0;
  /// How often each worker has called step(), and how often that has returned.
  std::vector<int> begun;
  std::vector<int> returned;
  /// It has left, with all its steps acknowledged.
  std::vector<bool> left;
  int wrong_sums = 0;
  /// Of the calls past the limit.
  int refusals = 0;
  int wrongly_accepted = 0;
};

}  // namespace gradsum::simulation
