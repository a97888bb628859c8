#include <gmock/gmock.h>
#include <gradsum/core/thread_pool.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/src/parallel.h"
#include "tests/support/errors.h"

namespace gradsum {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// The counters are plain, so ThreadSanitizer also checks that run() publishes the tasks' writes.
bool runs_each_task_once(ThreadPool& pool, std::int64_t count) {
  std::vector<int> calls(count);
  pool.run(count, [&](std::int64_t index) { ++calls.at(index); });
  return std::ranges::count(calls, 1) == count;
}

/// Holds a task until `count` have arrived, which takes as many threads.
bool meet(std::atomic<int>& arrived, int count) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  ++arrived;
  while (arrived < count && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
  return arrived >= count;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.size(), threads);
    for (const int count : {0, 1, 2, 7, 10'000}) EXPECT_TRUE(runs_each_task_once(pool, count));
  }
}

TEST(ThreadPool, UsesAllItsThreadsInEveryRun) {
  ThreadPool pool(4);
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    std::atomic<int> arrived = 0;
    pool.run(4, [&](std::int64_t) { EXPECT_TRUE(meet(arrived, 4)); });
  }
}

TEST(ThreadPool, TakesItsSizeFromTheCallingThreadsAffinityMask) {
  std::jthread([] {
    cpu_set_t mask;
    ASSERT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(ThreadPool().size(), CPU_COUNT(&mask));
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(ThreadPool().size(), 1);
  }).join();
}

TEST(ThreadPool, RefusesAnAbsurdSize) {
  EXPECT_THAT(test::error_of([] { ThreadPool pool(-1); }), HasSubstr("got -1"));
  EXPECT_THAT(test::error_of([] { ThreadPool pool(100'000); }), HasSubstr("got 100000"));
}

TEST(ThreadPool, RethrowsAnyThreadsExceptionOnceAllTasksHaveEndedAndStaysUsable) {
  ThreadPool pool(3);
  const auto caller = std::this_thread::get_id();
  for (const bool caller_throws : {true, false}) {
    std::atomic<int> arrived = 0;
    std::atomic<int> ended = 0;
    const auto task = [&](std::int64_t) {
      meet(arrived, 3);
      if ((std::this_thread::get_id() == caller) == caller_throws) throw std::range_error("task");
      std::this_thread::sleep_for(10ms);
      ++ended;
    };
    EXPECT_THROW(pool.run(3, task), std::range_error);
    EXPECT_EQ(ended, caller_throws ? 2 : 1);
    EXPECT_TRUE(runs_each_task_once(pool, 100));
  }
}

TEST(ThreadPool, MayBeCalledFromItsOwnTasks) {
  ThreadPool pool(3);
  for (int round = 0; round < 200; ++round) {
    pool.run(4, [&](std::int64_t) {
      pool.run(3, [&](std::int64_t) { EXPECT_TRUE(runs_each_task_once(pool, 20)); });
    });
  }
}

TEST(ThreadPool, MayBeCalledFromSeveralThreadsAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 1000; ++round) ASSERT_TRUE(runs_each_task_once(pool, round % 50));
    });
  }
}

TEST(ThreadPool, SleepsWhenIdle) {
  ThreadPool pool(4);
  ASSERT_TRUE(runs_each_task_once(pool, 100));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
}

TEST(ParallelFor, CoversTheRangeOnceWithCutsAtMultiplesOfTheGrain) {
  ThreadPool three(3);
  for (ThreadPool* pool : {static_cast<ThreadPool*>(nullptr), &three}) {
    for (const std::size_t grain : {1, 7, 16}) {
      for (std::size_t count = 0; count < 300; ++count) {
        std::vector<int> visits(count);
        parallel_for(pool, count, grain, [&](std::size_t begin, std::size_t end) {
          EXPECT_TRUE(begin < end && begin % grain == 0) << begin << ':' << end;
          for (std::size_t i = begin; i < end; ++i) ++visits.at(i);
        });
        ASSERT_EQ(visits, std::vector<int>(count, 1)) << "grain " << grain;
      }
    }
  }
}

}  // namespace
}  // namespace gradsum
