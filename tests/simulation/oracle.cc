#include "tests/simulation/oracle.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/src/fail.h"

namespace gradsum::simulation {
namespace {

/// The weights as one process would train them in sync.
class SerialModel {
 public:
  /// Worker w takes part in the first `steps[w]` steps.
  SerialModel(const Workload& workload, const std::vector<int>& steps)
      : options_(workload.weights) {
    record();
    for (int step = 0; step < std::ranges::max(steps); ++step) {
      std::map<std::int64_t, Push> sums;
      for (std::size_t worker = 0; worker < steps.size(); ++worker) {
        if (step < steps[worker]) add(workload.batches[worker][step], sums);
      }
      for (const auto& [id, push] : sums) update(rows_[id], push, step + 1);
      std::erase_if(rows_, [&](const auto& row) {
        return step + 1 - row.second.pushed_at >= options_.evict_after_steps.value_or(INT32_MAX);
      });
      record();
    }
  }

  const std::vector<float>& after(int steps) const { return history_.at(steps); }

 private:
  struct Push {
    std::array<float, 2> sum = {-0.0F, -0.0F};
    int count = 0;
  };
  struct Row {
    std::array<float, 2> values = {3, 3};
    std::array<float, 2> momentum{};
    int count = 0;
    int pushed_at = 0;
  };

  static void add(const Batch& batch, std::map<std::int64_t, Push>& sums) {
    for (std::size_t i = 0; i < batch.ids.size(); ++i) {
      Push& push = sums[batch.ids[i]];
      for (const int column : {0, 1}) push.sum[column] += batch.gradients[2 * i + column];
      ++push.count;
    }
  }

  void update(Row& row, const Push& push, int step) const {
    row.count += push.count;
    row.pushed_at = step;
    for (int column = 0; column < 2 && row.count >= options_.min_count; ++column) {
      row.momentum[column] = 0.5F * row.momentum[column] + push.sum[column];
      row.values[column] -= 0.25F * row.momentum[column];
    }
  }

  void record() {
    std::vector<float>& values = history_.emplace_back(2 * ids_count, 3.0F);
    for (const auto& [id, row] : rows_) std::ranges::copy(row.values, &values[2 * id]);
  }

  const TableOptions& options_;
  std::map<std::int64_t, Row> rows_;
  std::vector<std::vector<float>> history_;
};

/// Throws Error unless `sight` has from `low` to `high` of the worker's steps, in every row.
void require_counts(const Workload& workload, const Sight& sight, int worker, int low, int high) {
  const auto complain = [&](const std::string& what, float value, int least, int most) {
    if (value >= static_cast<float>(least) && value <= static_cast<float>(most)) return;
    fail("after {} steps, worker {} sees {} of worker {}'s {}, where {} to {} are right",
         sight.steps, sight.worker, value, worker, what, least, most);
  };
  complain("steps", sight.tally[worker], low, high);
  // A dropped worker takes with it what its cache has held back.
  const bool holds_back = workload.ledger.cache_rows > 0 && !workload.left[worker] &&
                          workload.meetings.empty() && workload.reload_at < 0;
  std::array<int, ids_count> least{};
  std::array<int, ids_count> most{};
  for (int step = 0; step < high; ++step) {
    for (const std::int64_t id : workload.batches[worker][step].ledger) {
      least[id] += step < low && !holds_back ? 1 : 0;
      ++most[id];
    }
  }
  for (std::int64_t id = 0; id < ids_count; ++id) {
    const float value = sight.ledger[id * workload.ledger.dim + worker];
    if (value == static_cast<float>(least[id])) continue;
    complain(fmt::format("pushes to id {}", id), value, least[id], most[id]);
  }
}

/// How many steps of each worker count: for certain, or at least.
std::vector<int> counted_steps(const Workload& workload, const ClusterOptions& cluster,
                               const std::optional<Sight>& end) {
  std::vector<int> steps = workload.returned;
  for (int worker = 0; worker < cluster.workers; ++worker) {
    // Under stale:N, step() returns while the step is on its way.
    const int slack = std::min(cluster.consistency.slack, cluster.drop_workers ? 1U : 1024U);
    if (!workload.left[worker]) steps[worker] = std::max(0, steps[worker] - slack);
    if (!end) continue;
    require_counts(workload, *end, worker, steps[worker], workload.begun[worker]);
    // Whatever the parameter's shard has of a dropped worker, all others must have too.
    steps[worker] = static_cast<int>(end->tally[worker]);
    require_counts(workload, *end, worker, steps[worker], steps[worker]);
  }
  return steps;
}

/// Throws Error unless the worker's column has its first so many steps, in all rows alike.
void require_whole_steps(const Workload& workload, const Glimpse& glimpse, int worker, int low,
                         int high) {
  std::vector<float> counts(ids_count);
  for (int steps = 0; steps <= std::min<int>(high, std::ssize(workload.batches[worker])); ++steps) {
    if (steps > 0) {
      for (const std::int64_t id : workload.batches[worker][steps - 1].ledger) ++counts[id];
    }
    bool same = steps >= low;
    for (std::int64_t id = 0; id < ids_count; ++id)
      same = same && glimpse.ledger[id * workload.ledger.dim + worker] == counts[id];
    if (same) return;
  }
  fail("at step {}, {} sees a part of a step of worker {}", glimpse.step, glimpse.who, worker);
}

void check_glimpse(const Workload& workload, const Glimpse& glimpse, const std::vector<int>& steps,
                   bool async) {
  for (int worker = 0;
       worker < std::ssize(steps) && !glimpse.ledger.empty() && workload.ledger.cache_rows == 0;
       ++worker)
    require_whole_steps(workload, glimpse, worker,
                        async ? 0 : std::min(glimpse.step, steps[worker]), glimpse.step);
  if (glimpse.roster.empty() || workload.roster.empty()) return;
  // Under async the step is that of the furthest worker, and otherwise worker 0 may be ahead of it.
  const auto first = static_cast<std::size_t>(async ? 0 : std::max(glimpse.step - 1, 0));
  const auto values =
      std::span(workload.roster).subspan(std::min(first, workload.roster.size() - 1));
  if (std::ranges::count(glimpse.roster, glimpse.roster[0]) != ids_count ||
      std::ranges::count(values, glimpse.roster[0]) == 0)
    fail("at step {}, {} sees a part of an erasure or an assign, or none", glimpse.step,
         glimpse.who);
}

void check(const Workload& workload, const ClusterOptions& cluster,
           const std::optional<Sight>& end) {
  if (workload.wrongly_accepted > 0) fail("a call past the memory limit was not refused");
  if (workload.wrong_sums > 0) fail("an allreduce gave a wrong sum");
  const Consistency consistency = cluster.consistency;
  const bool sync = consistency == Consistency{};
  const std::vector<int> steps = counted_steps(workload, cluster, end);
  const SerialModel model(workload, steps);
  const auto require_bits = [&](const Sight& sight, int step) {
    if (std::ranges::equal(std::as_bytes(std::span(sight.weights)),
                           std::as_bytes(std::span(model.after(step))))) {
      return;
    }
    fail("after {} steps, worker {} sees other weights than the serial model", step, sight.worker);
  };
  // Even stale:N sums each step in rank order.
  if (end && !consistency.async) require_bits(*end, std::ranges::max(steps));

  for (const Glimpse& glimpse : workload.glimpses) {
    check_glimpse(workload, glimpse, steps, consistency.async);
    const bool known = end || std::ranges::min(steps) >= glimpse.step;
    if (known && !consistency.async && glimpse.weights != model.after(glimpse.step))
      fail("at step {}, {} sees other weights than the serial model", glimpse.step, glimpse.who);
  }

  for (const Sight& sight : workload.sights) {
    bool known = true;
    for (int worker = 0; worker < cluster.workers; ++worker) {
      int low = sight.steps - static_cast<int>(consistency.slack);
      if (consistency.async && worker != sight.worker) low = 0;
      if (sight.met) low = sight.steps;
      const int high = std::min(sight.begun[worker], consistency.async ? INT32_MAX : sight.steps);
      require_counts(workload, sight, worker, std::clamp(low, 0, steps[worker]), high);
      known = known && (end || steps[worker] >= high);
    }
    if (sync && known) require_bits(sight, sight.steps);
  }
}

}  // namespace

std::optional<std::string> find_violation(const Workload& workload, const ClusterOptions& cluster,
                                          const std::optional<Sight>& end) {
  try {
    check(workload, cluster, end);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace gradsum::simulation
