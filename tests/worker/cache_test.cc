#include <map>
#include <numeric>
#include <random>
#include <set>

#include "tests/worker/rows.h"
#include "tests/worker/watched_job.h"
#include "worker/src/cache/hot_set.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TableOptions cached(std::int64_t cache_rows) {
  TableOptions options = counter();
  options.cache_rows = cache_rows;
  return options;
}

/// Low ids are the frequent ones.
Ids skewed_ids(std::mt19937& random, std::size_t count, std::uint32_t range) {
  Ids ids(count);
  for (std::int64_t& id : ids) id = random() % (1 + random() % (1 + random() % range));
  return ids;
}

TEST(Cache, NeedsAStaleJob) {
  for (const char* consistency : {"sync", "stale:0", "async"}) {
    WatchedJob job(consistency);
    EXPECT_THAT(
        error_of([&] { job.worker.table(cached(8)); }),
        AllOf(HasSubstr("table \"t\""), HasSubstr("cache_rows needs"), HasSubstr("stale:N")));
    EXPECT_THAT(rows(job.worker.table(counter()), {1}), ElementsAre(0));
  }
}

TEST(Cache, AWindowCostsOnePullAndOnePushForEachDistinctId) {
  WatchedJob job("stale:4");
  const Table table = job.worker.table(cached(1000));
  std::mt19937 random(1);
  for (int window = 0; window < 4; ++window) {
    job.take_traffic();
    std::set<std::int64_t> distinct;
    for (int step = 0; step < 5; ++step) {
      const Ids ids = skewed_ids(random, 200, 1000);
      distinct.insert(ids.begin(), ids.end());
      const Future unread = table.pull_async(ids);
      rows(table, ids);
      const std::int64_t messages = job.tap.traffic.messages;
      rows(table, ids);
      EXPECT_EQ(job.tap.traffic.messages, messages);
      table.push(ids, Floats(ids.size(), 1));
      job.worker.step();
    }
    EXPECT_EQ(job.tap.traffic.rows_pulled, std::ssize(distinct));
    EXPECT_EQ(job.tap.traffic.rows_pushed, std::ssize(distinct));
  }
}

TEST(Cache, EveryPullIsWithinTheBoundAndEveryGradientCountsOnce) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int slack = 1 + static_cast<int>(random() % 6);
    WatchedJob job("stale:" + std::to_string(slack));
    TableOptions options = cached(std::int64_t{1} << (random() % 8));
    options.dim = 2;
    const Table table = job.worker.table(options);
    // By step, how often each id has been pushed so far.
    std::vector<std::map<std::int64_t, float>> totals(1);
    std::function<void()> check_earlier_pull = [] {};
    for (int step = 0; step < 40; ++step) {
      const Ids pulled = skewed_ids(random, random() % 40, 100);
      const Future future = table.pull_async(pulled);
      check_earlier_pull();
      check_earlier_pull = [=, &totals] {
        const Floats got = future.get().to_vector<float>();
        for (std::size_t i = 0; i < pulled.size(); ++i) {
          EXPECT_GE(got[2 * i], totals[std::max(step - slack, 0)][pulled[i]]);
          EXPECT_LE(got[2 * i], totals[step][pulled[i]]);
          EXPECT_EQ(got[2 * i + 1], 2 * got[2 * i]);
        }
      };
      totals.push_back(totals.back());
      for (auto pushes = random() % 3; pushes > 0; --pushes) {
        const Ids ids = skewed_ids(random, random() % 40, 100);
        Floats gradients;
        for (const std::int64_t id : ids) {
          gradients.insert(gradients.end(), {-1, -2});
          ++totals.back()[id];
        }
        table.push(ids, gradients);
      }
      if (random() % 16 == 0) barrier(job.worker);
      job.worker.step();
    }
    barrier(job.worker);
    for (const auto& [id, total] : totals.back()) {
      EXPECT_THAT(rows(table, {id}), ElementsAre(total, 2 * total));
    }
  }
}

TEST(Cache, ASmallOneKeepsTheFrequentIdsThoughTheyComeLast) {
  WatchedJob job("stale:9");
  const Table table = job.worker.table(cached(50));
  Ids ids(550);
  std::iota(ids.begin() + 500, ids.end(), -50);
  for (int step = 0; step < 30; ++step) {
    if (step == 20) job.take_traffic();
    std::iota(ids.begin(), ids.begin() + 500, step * 500);
    rows(table, ids);
    table.push(ids, Floats(ids.size(), 1));
    job.worker.step();
  }
  EXPECT_EQ(job.tap.traffic.rows_pulled, 10 * 500 + 50);
  EXPECT_EQ(job.tap.traffic.rows_pushed, 10 * 500 + 50);
}

TEST(Cache, ItsSlotsStayOneToOneWhileIdsReplaceEachOther) {
  detail::HotSet set(40);
  std::mt19937 random(2);
  Ids owners;
  int replaced = 0;
  for (int round = 0; round < 300; ++round) {
    std::set<std::int64_t> distinct;
    for (const std::int64_t id : skewed_ids(random, 30, 200)) distinct.insert(id + round / 10 * 7);
    const Ids ids(distinct.begin(), distinct.end());
    const std::span<const std::uint32_t> slots = set.use(ids);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto owner = std::ranges::find(owners, ids[i]);
      ASSERT_EQ(slots[i], owner == owners.end() ? set.none : owner - owners.begin());
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::uint32_t slot = slots[i] == set.none ? set.admit(ids[i]) : set.none;
      if (slot == set.none) continue;
      replaced += slot < owners.size() ? 1 : 0;
      owners.resize(set.size());
      owners.at(slot) = ids[i];
    }
  }
  EXPECT_EQ(owners.size(), 40);
  EXPECT_GT(replaced, 100);
}

TEST(Cache, HeldGradientsKeepTheRateOfTheirStep) {
  WatchedJob job("stale:7");
  const Table table = job.worker.table(cached(8));
  for (int step = 0; step < 8; ++step) {
    if (step == 2) table.set_lr(10);
    if (step == 5) table.set_lr(100);
    table.push({3}, {-1});
    job.worker.step();
  }
  EXPECT_THAT(rows(table, {3}), ElementsAre(2 + 30 + 300));
}

TEST(Cache, AnOptimizerWithStateRunsAtMostOnceAStepWhateverElseIsCalled) {
  const std::vector<std::function<void(Worker&, const Table&)>> calls = {
      [](Worker& /*worker*/, const Table& /*table*/) {},
      [](Worker& worker, const Table& table) {
        table.set_lr(worker.steps() % 2 == 0 ? 0.01 : 0.009);
      },
      [](Worker& worker, const Table& /*table*/) { barrier(worker); },
      [](Worker& /*worker*/, const Table& table) { table.assign({2}, {0}); }};
  for (const auto& call : calls) {
    WatchedJob job("stale:4");
    TableOptions options = cached(8);
    options.optimizer = Adam{.lr = 0.01, .betas = {0, 0}};
    const Table table = job.worker.table(options);
    for (int step = 0; step < 20; ++step) {
      call(job.worker, table);
      table.push({1}, {-1});
      job.worker.step();
    }
    barrier(job.worker);
    // With no memory, Adam moves a value by its rate each time that it runs.
    const int runs = &call == &calls[2] ? 20 : 4;
    EXPECT_THAT(rows(table, {1}),
                ElementsAre(AllOf(testing::Gt(0.009 * runs), testing::Lt(0.0101 * runs))));
  }
}

TEST(Cache, AnAssignOverwritesWhatAnOptimizerWithStateHasNotSeenYet) {
  WatchedJob job("stale:7");
  TableOptions options = cached(8);
  options.optimizer = Sgd{.lr = 1, .momentum = 0.5};
  const Table table = job.worker.table(options);
  table.push({1, 2}, {-1, -1});
  job.worker.step();
  table.assign({1}, {50});
  barrier(job.worker);
  EXPECT_THAT(rows(table, {1, 2}), ElementsAre(50, 1));
}

TEST(Cache, HeldGradientsDoNotBringAnErasedRowBack) {
  WatchedJob job("stale:7");
  const Table table = job.worker.table(cached(8));
  table.assign({1}, {50});
  table.push({1, 2}, {-1, -1});
  job.worker.step();
  EXPECT_THAT(rows(table, {1}), ElementsAre(50));
  table.erase({1});
  EXPECT_THAT(rows(table, {1, 2}), ElementsAre(0, 1));
  barrier(job.worker);
  EXPECT_THAT(table.stored_ids(), ElementsAre(2));
}

TEST(Cache, AnAssignComesAfterTheHeldGradientsAndIsSeenAtOnce) {
  WatchedJob job("stale:7");
  const Table table = job.worker.table(cached(8));
  table.push({1, 2}, {-1, -1});
  job.worker.step();
  EXPECT_THAT(rows(table, {1, 2}), ElementsAre(0, 0));
  table.assign({1}, {50});
  EXPECT_THAT(rows(table, {1, 2}), ElementsAre(50, 1));
}

TEST(Cache, ASumThatWouldOverflowTheWireIsSentInParts) {
  for (const auto& [wire, large] :
       {std::pair(DType::float16, 0x1p15F), {DType::float32, 0x1p127F}}) {
    WatchedJob job("stale:4");
    TableOptions options = cached(8);
    options.wire = wire;
    options.optimizer = Sgd{.lr = 1 / large};
    const Table table = job.worker.table(options);
    for (int step = 0; step < 5; ++step) {
      table.push({1, 2}, {-large, -large / 8});
      job.worker.step();
    }
    EXPECT_THAT(rows(table, {1, 2}), ElementsAre(5, 0.625));
  }
}

TEST(Cache, HeldPushesCountTowardsAdmission) {
  WatchedJob job("stale:3");
  TableOptions options = cached(8);
  options.min_count = 5;
  const Table table = job.worker.table(options);
  for (int step = 0; step < 4; ++step) {
    table.push({1, 2, step == 0 ? 2 : 3}, {-1, -1, -1});
    job.worker.step();
  }
  EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(0, 5, 0));
}

TEST(Cache, NoRowIsEvictedWhileItsGradientIsHeld) {
  for (int lifetime = 2; lifetime < 12; ++lifetime) {
    SCOPED_TRACE(lifetime);
    WatchedJob job("stale:4");
    TableOptions options = cached(64);
    options.evict_after_steps = lifetime;
    const Table table = job.worker.table(options);
    // Id p comes every p steps, which is in time.
    std::map<std::int64_t, float> totals;
    for (int step = 0; step < 100; ++step) {
      for (std::int64_t period = 1; period < lifetime; ++period) {
        if ((99 - step) % period != 0) continue;
        table.push({period}, {-1});
        ++totals[period];
      }
      if (step == 0) table.push({-1}, {-1});
      job.worker.step();
    }
    for (const auto& [id, total] : totals) EXPECT_THAT(rows(table, {id}), ElementsAre(total));
    EXPECT_THAT(rows(table, {-1}), ElementsAre(0));
    float pushes = 0;
    for (const auto& [id, total] : totals) pushes += total;
    if (lifetime > 5) {
      EXPECT_LT(job.tap.traffic.rows_pushed, pushes - 70);
    }
  }
}

TEST(Pull, SeveralTablesArePulledWithOneMessageEachWay) {
  WatchedJob job("sync");
  const Table users = job.worker.table({.name = "users", .dim = 1});
  const Table items = job.worker.table({.name = "items", .dim = 2, .init = Constant{3}});
  users.assign({7, 9}, {1, 2});
  const std::vector<std::int64_t> ids = {9, 7, 9};
  job.take_traffic();
  const std::vector<Tensor> rows = job.worker.pull({{users, ids}, {items, {5}}});
  EXPECT_EQ(job.take_traffic().messages, 2);
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].to_vector<float>(), (std::vector<float>{2, 1, 2}));
  EXPECT_EQ(rows[1].to_vector<float>(), (std::vector<float>{3, 3}));
}

}  // namespace
}  // namespace gradsum::test
