// Jobs that outlive a server or a worker. tests/simulation has the orders that these cannot force.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <numeric>
#include <thread>

#include "tests/tcp/counting.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// Two workers count until `faults`, which begins after their third step, has returned.
void count_during(Fleet& fleet, std::int64_t timeout_ms, const std::function<void()>& faults) {
  std::atomic<bool> under_way = false;
  std::atomic<int> over = 0;
  const std::jthread job([&] {
    const ConnectOptions options = {
        .servers = fleet.addresses(), .size = 2, .timeout_ms = timeout_ms, .replicas = 2};
    run_job(options, [&](Worker& worker) {
      Counting counting(worker, 50'000, 500);
      for (bool stop = false; !stop;) {
        stop = worker.allreduce(Tensor::from(std::vector{over.load()})).to_vector<int>()[0] == 2;
        counting.step();
        if (worker.steps() == 3) under_way = true;
      }
      counting.check();
    });
    under_way = true;
  });
  while (!under_way) std::this_thread::sleep_for(1ms);
  faults();
  over = 1;
}

TEST(Failover, ReplicasGiveTheBitsOfOneServer) {
  Fleet fleet(2, {"--shards", "2"});
  const ServerProcess small;
  std::vector<Floats> results;
  Words all = fleet.addresses();
  all.push_back(small.address());
  for (const ConnectOptions& options :
       {ConnectOptions{.servers = {small.address()}, .size = 3},
        {.servers = all, .size = 3, .replicas = 2},
        {.servers = all, .size = 3, .drop_workers = true},
        {.servers = fleet.addresses(), .size = 3, .replicas = 2, .drop_workers = true}}) {
    run_job(options, [&](Worker& worker) {
      Floats result = train(worker);
      if (worker.rank() == 0) results.push_back(std::move(result));
    });
    EXPECT_TRUE(results.back() == results.front());
  }
}

TEST(Failover, EachServerInTurnIsKilledOrStoppedAndReplaced) {
  Fleet fleet(3);
  testing::internal::CaptureStderr();
  count_during(fleet, 60'000, [&] {
    for (const int server : {0, 1, 2}) fleet.replace(server);
    EXPECT_EQ(fleet[1].stop(), 0);
    fleet.replace(1);
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("rank 1: shard 0 has moved to server 1 (" + fleet.addresses()[1] + ")"));
  expect_service({.servers = fleet.addresses(), .replicas = 2});
}

TEST(Failover, AFrozenServerIsFencedWhenItWakesAndThenStandsInForTheOther) {
  Fleet fleet(2);
  count_during(fleet, 4000, [&] {
    fleet[0].signal(SIGSTOP);
    EXPECT_TRUE(fleet[1].logs("takes over"));
    EXPECT_TRUE(fleet[1].logs("goes on alone"));
    std::this_thread::sleep_for(100ms);
    fleet[0].signal(SIGCONT);
    EXPECT_TRUE(fleet[0].logs("is out of date", 2));
    EXPECT_TRUE(fleet[0].logs("has caught up", 2));
    fleet[1].signal(SIGKILL);
  });
}

TEST(Failover, LosingBothReplicasNamesThemAndTheLastCheckpoint) {
  const Scratch scratch;
  Fleet fleet(2, {"--checkpoint", scratch.path("store")});
  const Words errors =
      try_job({.servers = fleet.addresses(), .size = 2, .replicas = 2}, [&](Worker& worker) {
        worker.step();
        worker.save("model");
        worker.step();
        for (int server = 0; server < 2 && worker.rank() == 0; ++server) {
          fleet[server].signal(SIGKILL);
        }
        while (true) worker.step();
      });
  EXPECT_THAT(errors, Each(AllOf(HasSubstr("lost both replicas"), HasSubstr(fleet.addresses()[0]),
                                 HasSubstr(fleet.addresses()[1]),
                                 HasSubstr("the last checkpoint is that of step 1 in \"model\""))));
}

TEST(Failover, AFailedWorkerThatIsKeptLeavesRestartedServersToTheNextJob) {
  Fleet fleet(2);
  Worker failed = connect({.servers = fleet.addresses(), .replicas = 2});
  failed.step();
  for (const int server : {0, 1}) fleet[server].signal(SIGSTOP);
  for (const int server : {0, 1}) fleet.restart(server);
  EXPECT_THAT(error_of([&] { failed.step(); }), HasSubstr("lost both replicas"));
  expect_service({.servers = fleet.addresses(), .timeout_ms = 10'000, .replicas = 2});
}

TEST(Failover, AReplacementThatCannotBeUsedIsLogged) {
  const Scratch scratch;
  Fleet fleet(2);
  Worker worker = connect({.servers = fleet.addresses(), .replicas = 2});
  worker.step();
  fleet.restart(1, {"--token-file", scratch.write("token", "that of another cluster")});
  worker.step();
  EXPECT_TRUE(fleet[0].logs("requires a token"));
}

TEST(Failover, ALoadReachesTheBackupsAndTheyCanSave) {
  const Scratch scratch;
  Fleet fleet(2, {"--checkpoint", scratch.path("store")});
  Worker worker = connect({.servers = fleet.addresses(), .replicas = 2});
  const Table table = worker.table(counter());
  Ids ids(100);
  std::iota(ids.begin(), ids.end(), 0);
  const auto step = [&] {
    table.push(ids, Floats(ids.size(), 1));
    worker.step();
  };
  step();
  worker.save("model");
  step();
  worker.load("model");
  EXPECT_TRUE(fleet[1].logs("has caught up"));
  EXPECT_TRUE(fleet[0].logs("has caught up"));
  fleet[0].signal(SIGKILL);
  EXPECT_THAT(rows(table, ids), Each(-1));
  step();
  worker.save("model", {.incremental = true});

  Worker reader = local();
  EXPECT_EQ(reader.load(scratch.path("store/model")).step, 2);
  EXPECT_THAT(rows(reader.table(counter()), ids), Each(-2));
}

TEST(Failover, StoppingAllServersSavesOneStep) {
  for (const bool at_once : {false, true}) {
    const Scratch scratch;
    Fleet fleet(3, {"--checkpoint", scratch.path("saved")});
    Ids ids(100);
    std::iota(ids.begin(), ids.end(), 0);
    std::atomic<bool> under_way = false;
    std::jthread job([&] {
      const Words errors =
          try_job({.servers = fleet.addresses(), .size = 2, .replicas = 2}, [&](Worker& worker) {
            const Table table = worker.table(counter());
            for (;; under_way = worker.steps() > 3) {
              table.push(ids, Floats(ids.size(), 1));
              worker.step();
            }
          });
      EXPECT_THAT(errors, Each(HasSubstr("told to stop")));
      under_way = true;
    });
    while (!under_way) std::this_thread::sleep_for(1ms);
    for (int server = 0; server < 3 && at_once; ++server) fleet[server].signal(SIGTERM);
    for (int server = 0; server < 3; ++server) EXPECT_EQ(fleet[server].stop(), 0);
    job.join();
    Worker reader = local();
    const std::int64_t step = reader.load(scratch.path("saved")).step;
    EXPECT_THAT(rows(reader.table(counter()), ids), Each(static_cast<float>(-2 * step)));
  }
}

/// Worker 0 of two pushes ones for two steps, and then raises `signal`.
int start_doomed_worker(ConnectOptions options, const Ids& ids, int signal) {
  const int child = fork();
  if (child != 0) return child;
  options.threads = 1;
  const std::string error = error_of([&] {
    Worker worker = connect(options);
    const Table table = worker.table(counter());
    while (true) {
      table.push(ids, Floats(ids.size(), 1));
      worker.step();
      if (worker.steps() == 2) raise(signal);
    }
  });
  _exit(error.find("have dropped this one") == std::string::npos ? 1 : 0);
}

TEST(Failover, ADeadWorkerIsNamedOrWithTheOptionDropped) {
  Fleet fleet(2);
  Ids ids(20);
  std::iota(ids.begin(), ids.end(), 0);
  for (const auto& [drops, signal] :
       {std::pair(false, SIGKILL), std::pair(true, SIGKILL), std::pair(true, SIGSTOP)}) {
    ConnectOptions options = {.servers = fleet.addresses(),
                              .size = 2,
                              .timeout_ms = 2000,
                              .replicas = 2,
                              .drop_workers = drops};
    const int child = start_doomed_worker(options, ids, signal);
    ASSERT_GT(child, 0);
    options.rank = 1;
    const int wakes = signal == SIGSTOP ? SIGCONT : 0;
    int status = -1;
    const std::string error = error_of([&] {
      Worker worker = connect(options);
      const Table table = worker.table(counter());
      for (int step = 0; step < 5; ++step) {
        table.push(ids, Floats(ids.size(), 10));
        worker.step();
      }
      kill(child, wakes);
      waitpid(child, &status, 0);
      EXPECT_THAT(rows(table, ids), Each(-52));
      EXPECT_EQ(worker.allreduce(Tensor::from(Floats{4})).to_vector<float>(), Floats{4});
      throw Error("the end");
    });
    EXPECT_THAT(error, HasSubstr(drops ? "the end" : "lost worker 0"));
    if (status == -1) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
    }
    EXPECT_EQ(status == 0, signal == SIGSTOP);
  }
}

TEST(Failover, AWorkerThatWakesAfterItsJobLeavesTheNextJobsTables) {
  const Scratch scratch;
  Fleet fleet(2, {"--checkpoint", scratch.path("saved")});
  const Ids ids = {1, 2, 3, 4};
  ConnectOptions options = {
      .servers = fleet.addresses(), .size = 2, .timeout_ms = 2000, .replicas = 2};
  const int child = start_doomed_worker(options, ids, SIGSTOP);
  ASSERT_GT(child, 0);
  options.rank = 1;
  EXPECT_THAT(error_of([&] {
                Worker worker = connect(options);
                worker.table(counter());
                while (true) worker.step();
              }),
              HasSubstr("worker 0"));
  run_job({.servers = fleet.addresses()}, [&](Worker& worker) {
    worker.table(counter()).push(ids, Floats(ids.size(), 7));
    worker.step();
  });

  kill(child, SIGCONT);
  waitpid(child, nullptr, 0);
  for (const int server : {0, 1}) EXPECT_EQ(fleet[server].stop(), 0);
  Worker reader = local();
  reader.load(scratch.path("saved"));
  EXPECT_THAT(rows(reader.table(counter()), ids), Each(-7));
}

TEST(Failover, MistakesAreNamed) {
  Fleet fleet(2, {"--frame-bytes-max", "1MiB"});
  const Words& both = fleet.addresses();
  EXPECT_THAT(error_of([&] { connect({.servers = {both[0]}, .replicas = 2}); }),
              HasSubstr("replicas=2 needs at least as many servers, got 1"));
  EXPECT_THAT(error_of([&] { connect({.servers = both, .replicas = 3}); }),
              HasSubstr("expected replicas from 1 to 2, got 3"));
  {
    const Worker first = connect({.servers = both, .size = 2, .replicas = 2});
    EXPECT_THAT(error_of([&] { connect({.servers = both, .rank = 1, .size = 2}); }),
                HasSubstr("worker 0 has replicas=2 and drop_workers=false, but worker 1"));
  }
  Worker worker = connect({.servers = both, .replicas = 2});
  worker.parameter({.name = "p", .shape = {1 << 20}}).push(Floats(1 << 20, 1));
  EXPECT_THAT(error_of([&] { worker.step(); }), HasSubstr("--frame-bytes-max"));
}

}  // namespace
}  // namespace gradsum::test
