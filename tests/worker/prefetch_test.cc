// What a prefetch and a kept batch save. tests/tcp/look_ahead_test.cc holds them to plain pulls.

#include <gmock/gmock.h>

#include <numeric>

#include "tests/support/errors.h"
#include "tests/worker/rows.h"
#include "tests/worker/watched_job.h"

namespace gradsum::test {
namespace {

using testing::Each;
using testing::HasSubstr;

Ids range_of_ids(std::int64_t first, std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

TEST(Prefetch, ThePullSendsNoIdsAndGetsOnlyTheRowsThatHaveChanged) {
  WatchedJob job("sync");
  const Table table = job.worker.table(counter());
  const Ids next = range_of_ids(90, 100);
  table.prefetch(next);
  table.push(range_of_ids(0, 100), Floats(100, 1));
  job.worker.step();
  EXPECT_EQ(job.take_traffic().rows_pulled, 100);

  Floats expected(100);
  std::fill_n(expected.begin(), 10, -1);
  EXPECT_EQ(rows(table, next), expected);
  const Traffic traffic = job.take_traffic();
  EXPECT_EQ(traffic.rows_pulled, 0);
  EXPECT_EQ(traffic.rows_refreshed, 10);
  EXPECT_EQ(job.worker.counters().tables[0].prefetch_hits, 100);
}

TEST(Prefetch, ThePushOfAPulledBatchSendsNoIdsWhileTheShardKeepsThem) {
  WatchedJob job("sync");
  const Table table = job.worker.table(counter());
  for (std::int64_t between = 0; between < 6; ++between) {
    const Lookup lookup = table.lookup(range_of_ids(100 * between, 100));
    table.pull(lookup);
    for (std::int64_t id = 0; id < between; ++id) table.pull({id});
    table.push(lookup, Floats(100, 1));
    job.worker.step();
    EXPECT_EQ(job.take_traffic().ids_pushed, between < 4 ? 0 : 100);
    EXPECT_THAT(table.pull(lookup).to_vector<float>(), Each(-1));
  }
}

TEST(Prefetch, OneThatHasWaitedTooLongOrBehindTooManyIsAPlainPull) {
  WatchedJob job("sync");
  const Table table = job.worker.table(counter());
  const Lookup old = table.prefetch({7});
  for (int step = 0; step < 20; ++step) {
    table.push(Ids{7}, Floats{1});
    job.worker.step();
  }
  EXPECT_EQ(table.pull(old).to_vector<float>(), Floats{-20});
  const Lookup first = table.prefetch({7, 8});
  for (std::int64_t id = 0; id < 1100; ++id) table.prefetch({id});
  job.take_traffic();
  EXPECT_EQ(table.pull(first).to_vector<float>(), (Floats{-20, 0}));
  EXPECT_EQ(job.take_traffic().rows_pulled, 2);
  EXPECT_EQ(job.worker.counters().tables[0].prefetch_hits, 0);
}

TEST(Prefetch, ItRefusesWhatAPullWouldAndTheCallerMayRefillTheIds) {
  WatchedJob job("sync");
  const Table table = job.worker.table({.name = "t", .dim = 1, .rows = 10});
  EXPECT_THAT(error_of([&] { table.prefetch({3, 10}); }), HasSubstr("id 10"));
  table.assign(Ids{1, 2}, Floats{1, 2});
  Ids ids = {1};
  const Lookup lookup = table.prefetch(ids);
  ids[0] = 2;
  EXPECT_EQ(rows(table, ids), Floats{2});
  EXPECT_EQ(table.pull(lookup).to_vector<float>(), Floats{1});
}

TEST(Prefetch, ARowThatTheWireCouldNotCarryThenIsPulledOnceItCan) {
  WatchedJob job("sync");
  const Table table = job.worker.table({.name = "t", .dim = 1, .wire = DType::float16});
  table.assign(Ids{1}, Floats{1e6});
  const Lookup lookup = table.prefetch({1});
  table.assign(Ids{1}, Floats{5});
  EXPECT_EQ(table.pull(lookup).to_vector<float>(), Floats{5});
}

TEST(Prefetch, AGradientThatHasLeftEarlyCountsOnceAndOnlyWithItsStep) {
  WatchedJob job("sync");
  const Table table = job.worker.table({.name = "t", .dim = 256, .optimizer = Sgd{1}});
  const Ids ids = range_of_ids(0, 1024);
  const Floats ones(ids.size() * 256, 1);
  float total = 0;
  for (const int pushes : {1, 2, 0, 1, 1, 3, 1}) {
    for (int push = 0; push < pushes; ++push) table.push(ids, ones);
    EXPECT_THAT(rows(table, ids), Each(total));
    job.worker.step();
    total -= static_cast<float>(pushes);
  }
  EXPECT_THAT(rows(table, ids), Each(total));
}

}  // namespace
}  // namespace gradsum::test
