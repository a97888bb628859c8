#include <map>
#include <random>
#include <set>
#include <thread>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::Field;

void barrier(Worker& worker) { static_cast<void>(worker.allreduce(Tensor::zeros({1}))); }

std::int64_t total(const Counters& counters, std::size_t table, std::int64_t PartCounters::*field) {
  std::int64_t sum = 0;
  for (const ShardCounters& shard : counters.shards) sum += shard.tables.at(table).*field;
  return sum;
}

Ids batch(int rank, int step) {
  std::mt19937 random((100 * rank) + step);
  Ids ids(40);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % 90);
  return ids;
}

TEST(Counters, TheyAreWhatAPlainLoopCounts) {
  on_workers(2, {0, 3}, [](Worker& worker) {
    constexpr int steps = 5;
    constexpr int dim = 3;
    const Parameter bias = worker.parameter({.name = "bias", .shape = {7}});
    const Table table = worker.table({.name = "items", .dim = dim});
    std::set<std::int64_t> seen;
    std::map<int, std::int64_t> distinct;
    for (int step = 0; step < steps; ++step) {
      for (int rank = 0; rank < worker.size(); ++rank) {
        const Ids ids = batch(rank, step);
        seen.insert(ids.begin(), ids.end());
        distinct[rank] += std::ssize(std::set(ids.begin(), ids.end()));
      }
      const Ids ids = batch(worker.rank(), step);
      table.push(ids, table.pull(ids));
      bias.push(Floats(7, 1));
      worker.step();
    }
    // The other worker has nothing to add, and takes no part.
    if (worker.rank() == 1) return;

    const Counters counters = worker.counters();
    ASSERT_EQ(counters.tables.size(), 2);
    EXPECT_EQ(counters.tables[1].name, "items");
    EXPECT_EQ(counters.tables[1].pulled_ids, 40 * steps);
    EXPECT_EQ(counters.tables[1].pushed_distinct, distinct[0]);
    const std::int64_t moved = distinct[0] + distinct[1];
    EXPECT_EQ(total(counters, 1, &PartCounters::rows), std::ssize(seen));
    EXPECT_GE(total(counters, 1, &PartCounters::memory_bytes), std::ssize(seen) * dim * 4);
    EXPECT_EQ(total(counters, 1, &PartCounters::pulled_rows), moved);
    EXPECT_EQ(total(counters, 1, &PartCounters::pushed_rows), moved);
    EXPECT_EQ(total(counters, 1, &PartCounters::pulled_bytes), moved * (8 + dim * 4));
    EXPECT_EQ(total(counters, 1, &PartCounters::pushed_bytes), moved * (8 + dim * 4));
    EXPECT_EQ(total(counters, 0, &PartCounters::pushed_bytes), 2 * steps * 7 * 4);
    EXPECT_THAT(counters.shards, Each(Field(&ShardCounters::steps, steps)));
  });
}

constexpr int slow_steps = 8;
constexpr std::chrono::nanoseconds delay = 40ms;

/// Runs `check` on each shard's counters, and the job's duration, after worker 1 of 3 was slow.
void with_a_slow_worker(const std::string& consistency,
                        const std::function<void(const ShardCounters&, std::int64_t)>& check) {
  const auto job = [&](Worker& worker) {
    const auto start = std::chrono::steady_clock::now();
    const Table table = worker.table(counter());
    for (int step = 0; step < slow_steps; ++step) {
      if (worker.rank() == 1) std::this_thread::sleep_for(delay);
      table.push({step}, {1});
      worker.step();
    }
    barrier(worker);
    const Counters counters = worker.counters();
    const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
    for (const ShardCounters& shard : counters.shards) check(shard, took.count());
  };
  on_workers(3, {0, 1}, job, {.consistency = consistency});
}

void expect_worker_1_named(const ShardCounters& shard, std::int64_t job_ns) {
  const auto most = [&](auto field) {
    return std::ranges::max_element(shard.workers, {}, field) - shard.workers.begin();
  };
  EXPECT_EQ(most(&WaitCounters::waited_for_ns), 1);
  EXPECT_EQ(most(&WaitCounters::steps_last), 1);
  EXPECT_GT(shard.workers[1].waited_for_ns, slow_steps * delay.count() / 2);
  EXPECT_LT(shard.workers[1].waited_for_ns, job_ns);
  EXPECT_EQ(shard.steps, slow_steps);
  EXPECT_GE(shard.step_ns, shard.workers[1].waited_for_ns + shard.apply_ns);
  EXPECT_GE(shard.step_ns_max * slow_steps, shard.step_ns);
}

TEST(Counters, TheyNameASlowWorker) { with_a_slow_worker("sync", expect_worker_1_named); }

TEST(Counters, TheyNameASlowWorkerUnderStaleAndCountNoMomentTwice) {
  with_a_slow_worker("stale:4", expect_worker_1_named);
}

TEST(Counters, UnderAsyncNoWorkerIsWaitedFor) {
  with_a_slow_worker("async", [](const ShardCounters& shard, std::int64_t /*job_ns*/) {
    EXPECT_EQ(shard.steps, 3 * slow_steps);
    EXPECT_THAT(shard.workers, Each(testing::FieldsAre(0, 0)));
  });
}

TEST(Counters, AWorkerThatHasLeftWaitsForNobody) {
  on_workers(2, {1}, [](Worker& worker) {
    if (worker.rank() == 1) return;
    barrier(worker);
    worker.step();
    EXPECT_THAT(worker.counters().shards[0].workers, Each(testing::FieldsAre(0, 0)));
  });
}

}  // namespace
}  // namespace gradsum::test
