#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// Far below the default timeout of a job, so a rank that waited for that fails the test.
constexpr int launch_timeout_s = 30;

int world_rank() { return std::stoi(std::getenv("OMPI_COMM_WORLD_RANK")); }

bool is_running(const std::string& pid) {
  std::string word;
  std::ifstream stat("/proc/" + pid + "/stat");
  return stat >> word >> word >> word && word != "Z";
}

/// Runs a job that must fail and leave no process, and returns its stderr.
std::string failure_of(int ranks, const std::function<int()>& main) {
  const Outcome outcome = launch(
      ranks,
      [&] {
        std::fprintf(stderr, "pid %d\n", getpid());
        return main();
      },
      launch_timeout_s);
  EXPECT_FALSE(outcome.timed_out) << outcome.err;
  EXPECT_NE(outcome.status, 0);
  EXPECT_NE(outcome.status, 2) << outcome.out;
  std::istringstream words(outcome.err);
  for (std::string word; words >> word;) {
    if (word != "pid" || !(words >> word)) continue;
    for (int i = 0; i < 100 && is_running(word); ++i) usleep(20'000);
    EXPECT_FALSE(is_running(word));
  }
  return outcome.err;
}

void step_for_ever(Worker& worker) {
  while (true) worker.step();
}

TEST(Failure, WhatOneRankThrowsIsPrintedByAll) {
  const std::string err = failure_of(4, [] {
    return run({.servers = 1}, [](Worker& worker) {
      if (worker.rank() == 2) return;
      worker.step();
      if (worker.rank() == 1) throw std::runtime_error("bad luck");
      step_for_ever(worker);
    });
  });
  for (const std::string rank : {"0", "1", "2", "3"}) {
    EXPECT_THAT(err, HasSubstr("gradsum: rank " + rank + ": bad luck (on rank 1)"));
  }
}

TEST(Failure, ARankThatNeverCallsAgainIsEnded) {
  const std::string err = failure_of(2, [] {
    return run({}, [](Worker& worker) {
      if (worker.rank() == 1) throw Error("bad luck");
      std::this_thread::sleep_for(std::chrono::hours(1));
    });
  });
  EXPECT_THAT(err, HasSubstr("bad luck"));
}

TEST(Failure, AnExitInsideAJobEndsIt) {
  const std::string err = failure_of(3, [] {
    return run({.servers = 1}, [](Worker& worker) {
      if (worker.rank() == 1) std::exit(3);
      step_for_ever(worker);
    });
  });
  EXPECT_THAT(err, HasSubstr("Exit code:    3"));
}

TEST(Failure, ALateWorkerIsNamed) {
  const std::string err = failure_of(4, [] {
    return run({.servers = 1, .timeout_ms = 1500, .late_timeout_ms = 3000}, [](Worker& worker) {
      if (worker.rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
      step_for_ever(worker);
    });
  });
  EXPECT_THAT(err, AllOf(HasSubstr("rank 0: step: waited 3000 ms for worker 1"),
                         HasSubstr("rank 2: step: waited 3000 ms for worker 1")));
}

TEST(Failure, AWorkerThatComputesPastTheTimeoutIsWaitedForAndAFrozenOneIsNot) {
  for (const RunOptions& options :
       {RunOptions{.timeout_ms = 1000},
        {.servers = 1, .transport = Transport::tcp, .timeout_ms = 1000}}) {
    const std::string err = failure_of(3, [&] {
      return run(options, [](Worker& worker) {
        if (worker.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(2500));
        worker.step();
        if (worker.rank() == 0) std::fputs("the late step has ended\n", stderr);
        worker.step();
        if (worker.rank() == 1) raise(SIGSTOP);
        step_for_ever(worker);
      });
    });
    EXPECT_THAT(err, AllOf(HasSubstr("rank 0: step: still waiting after 1000 ms for worker 1"),
                           HasSubstr("the late step has ended"),
                           HasSubstr("rank 0: step: waited 1000 ms for worker 1")));
  }
}

/// Two workers and two servers, the second of which gets `signal` from a worker during the job.
int run_with_signal(int signal) {
  start_mpi();
  const int victim = pid_of_rank(3);
  return run({.servers = 2, .timeout_ms = 3000}, [&](Worker& worker) {
    worker.step();
    if (worker.rank() == 0) kill(victim, signal);
    step_for_ever(worker);
  });
}

std::string failure_after(int signal) {
  return failure_of(4, [&] { return run_with_signal(signal); });
}

TEST(Failure, APausedServerIsNamedByEveryWorker) {
  EXPECT_THAT(failure_after(SIGSTOP),
              AllOf(HasSubstr("rank 0: step: waited 3000 ms for server 1 (rank 3)"),
                    HasSubstr("rank 1: step: waited 3000 ms for server 1 (rank 3)")));
}

TEST(Failure, AKilledServerEndsTheJobAndIsNamed) {
  EXPECT_THAT(failure_after(SIGKILL), HasSubstr("rank 3"));
}

TEST(Failure, WorkersThatOutliveAKilledServerNameIt) {
  setenv("OMPI_MCA_orte_enable_recovery", "1", 1);
  // With recovery on, mpirun exits 0 whatever its ranks do.
  const Outcome outcome = launch(
      4, [] { return run_with_signal(SIGKILL); }, launch_timeout_s);
  unsetenv("OMPI_MCA_orte_enable_recovery");
  EXPECT_FALSE(outcome.timed_out);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("rank 0: step: waited 3000 ms for server 1 (rank 3)"),
                                 HasSubstr("rank 1: step: waited 3000 ms for server 1 (rank 3)")));
}

TEST(Failure, ASumThatOverflowsAcrossWorkersNamesItsTable) {
  const std::string err = failure_of(2, [] {
    return run({}, [](Worker& worker) {
      worker.table(counter("big")).push({1}, {3e38F});
      step_for_ever(worker);
    });
  });
  EXPECT_THAT(err, HasSubstr("table \"big\" add up to infinity"));
}

TEST(Failure, ACollectiveUnderWayEndsBeforeItsBufferIsFreed) {
  on_ranks(3, [] {
    const int status = run({}, [](Worker& worker) {
      Floats values(16 << 20, static_cast<float>(worker.rank()));
      worker.broadcast(Tensor::borrow(values.data(), {std::ssize(values)}));
      EXPECT_EQ(values.back(), 0);
      if (worker.rank() == 1) throw Error("bad luck");
      step_for_ever(worker);
    });
    return status == 1 ? 0 : 1;
  });
}

TEST(Failure, RanksThatDisagreeOnTheServersAreTold) {
  const std::string err =
      failure_of(3, [] { return run({.servers = world_rank() == 2 ? 2 : 1}, step_for_ever); });
  EXPECT_THAT(err, AllOf(HasSubstr("rank 0 has servers=1"), HasSubstr("rank 2 has servers=2")));
}

TEST(Failure, AJobWithNoWorkerIsRefused) {
  EXPECT_THAT(failure_of(2, [] { return run({.servers = 2}, step_for_ever); }),
              HasSubstr("needs at least 3 ranks"));
}

TEST(Failure, AProgramCanRunAnotherJobAfterAFailedOne) {
  on_ranks(3, [] {
    const auto mismatched = [](Worker& worker) {
      if (worker.rank() == 0) worker.step();
      worker.table(counter());
    };
    EXPECT_EQ(run({}, mismatched), 1);
    return run({}, [](Worker& worker) {
      const Table table = worker.table(counter());
      table.push(Ids{1}, Floats{1});
      worker.step();
      EXPECT_EQ(rows(table, {1}), Floats{-3});
    });
  });
}

}  // namespace
}  // namespace gradsum::test
