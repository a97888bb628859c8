// Jobs on standalone servers.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <future>
#include <numeric>
#include <thread>

#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

void step_for_ever(Worker& worker) {
  while (true) worker.step();
}

TEST(Server, JobsInTurnMatchASerialModelWithTheSameBitsOnAnyShards) {
  const ServerProcess one;
  const ServerProcess three({"--shards", "3"});
  std::vector<Floats> results;
  for (const Words& servers :
       {Words{one.address()}, {three.address()}, {three.address(), "localhost:" + one.port()}}) {
    run_job({.servers = servers, .size = 3}, [&](Worker& worker) {
      Floats result = train(worker);
      if (worker.rank() == 0) results.push_back(std::move(result));
    });
    EXPECT_TRUE(results.back() == results.front());
  }
}

TEST(Server, CollectivesAreRelayedInLittleMemoryAndGoOnWhenAWorkerLeaves) {
  const ServerProcess server({"--shards", "2"});
  const std::int64_t before = server.peak_mib();
  run_job({.servers = {server.address()}, .size = 3}, [](Worker& worker) {
    const auto rank = static_cast<float>(worker.rank());
    Floats values(12'000'001);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = float(i % 1001) + rank;
    const Floats sums = worker.allreduce(Tensor::from(values)).to_vector<float>();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (sums[i] != float(i % 1001 * 3 + 3)) FAIL() << "at " << i;
    }
    const Tensor shared = Tensor::from(Floats{rank, 5, rank});
    worker.broadcast(shared, 2);
    EXPECT_EQ(shared.to_vector<float>(), (Floats{2, 5, 2}));

    const Parameter replica =
        worker.parameter({.name = "p", .shape = {1}, .optimizer = Sgd{1}, .replicated = true});
    for (int step = 0; step <= worker.rank(); ++step) {
      replica.push(Floats{1});
      worker.step();
    }
    EXPECT_EQ(replica.pull().to_vector<float>()[0], (Floats{-3, -5, -6}[worker.rank()]));
  });
  EXPECT_LT(server.peak_mib() - before, 32);
}

TEST(Server, WorkersMayStartFirstAndATakenPortIsNamed) {
  const std::string address = ServerProcess().address();
  EXPECT_THAT(error_of([&] { connect({.servers = {address}, .timeout_ms = 100}); }),
              AllOf(HasSubstr("waited 100 ms for " + address), HasSubstr("refused")));
  EXPECT_THAT(
      error_of([&] { connect({.servers = {address}, .interrupted = [] { return true; }}); }),
      HasSubstr("interrupted"));
  std::jthread early([&] { expect_service({.servers = {address}}); });
  std::this_thread::sleep_for(150ms);
  const ServerProcess server({"--listen", address});
  early.join();

  const Outcome second = run_process({GRADSUM_SERVER, "--listen", address}, 10);
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.err, AllOf(HasSubstr(address), HasSubstr("in use")));
}

TEST(Server, JobsThatStartAtOnceEachGetTheirOwnSums) {
  const ServerProcess a({"--shards", "2"});
  const ServerProcess b;
  std::vector<std::jthread> jobs;
  for (const float gradient : {1.f, 10.f, 100.f, 1000.f}) {
    jobs.emplace_back([&, gradient] {
      run_job({.servers = {a.address(), b.address()}, .size = 2, .job = std::to_string(gradient)},
              [&](Worker& worker) {
                const Table table = worker.table(counter());
                const Ids ids = {0, 1, 2};
                for (int step = 0; step < 20; ++step) {
                  table.push(ids, Floats(3, gradient));
                  worker.step();
                }
                EXPECT_THAT(rows(table, ids), Each(-40 * gradient));
              });
    });
  }
}

TEST(Server, AJobThatDoesNotGetItsTurnIsToldWhyAndDisturbsNothing) {
  const ServerProcess server;
  Worker first = connect({.servers = {server.address()}});
  EXPECT_THAT(error_of([&] { connect({.servers = {server.address()}, .timeout_ms = 500}); }),
              HasSubstr("serving another job"));
  train(first);
}

TEST(Server, WorkersThatDisagreeAreBothTold) {
  const ServerProcess a;
  const ServerProcess b;
  const Words both = {a.address(), b.address()};
  const std::vector<std::pair<ConnectOptions, std::string>> cases = {
      {{.servers = both, .rank = 1, .size = 3}, "worker 0 has size 2, but worker 1 has 3"},
      {{.servers = both, .rank = 0, .size = 2}, "two workers have rank 0"},
      {{.servers = {both[0]}, .rank = 1, .size = 2}, "list different servers"},
      {{.servers = {both[1], both[0]}, .rank = 1, .size = 2}, "another order"},
      {{.servers = both, .rank = 1, .size = 2, .consistency = "async"}, "sync, but worker 1"}};
  for (const auto& mistake : cases) {
    Worker first = connect({.servers = both, .size = 2});
    EXPECT_THAT(error_of([&] { connect(mistake.first); }), HasSubstr(mistake.second));
    EXPECT_THAT(error_of([&] { first.step(); }), HasSubstr(mistake.second));
  }
  EXPECT_THAT(error_of([&] {
                connect({.servers = {both[0], "localhost:" + a.port()}});
              }),
              HasSubstr("listed twice"));
  expect_service({.servers = both});
}

TEST(Server, AWorkerThatIsKilledThrowsOrNeverComesIsNamedAndTheNextJobRuns) {
  const ServerProcess server({"--shards", "2"});
  const Words servers = {server.address()};
  const int child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    error_of([&] {
      Worker doomed = connect({.servers = servers, .rank = 1, .size = 2, .threads = 1});
      doomed.step();
      raise(SIGKILL);
    });
    _exit(1);
  }
  Worker survivor = connect({.servers = servers, .size = 2});
  EXPECT_THAT(error_of([&] { step_for_ever(survivor); }), HasSubstr("lost worker 1"));
  waitpid(child, nullptr, 0);
  EXPECT_TRUE(server.logs("lost worker 1"));

  const Words errors = try_job({.servers = servers, .size = 2}, [](Worker& worker) {
    worker.step();
    if (worker.rank() == 1) throw std::runtime_error("own");
    step_for_ever(worker);
  });
  EXPECT_THAT(errors[0], AllOf(HasSubstr("exception"), HasSubstr("rank 1")));

  Worker alone = connect({.servers = servers, .size = 3, .timeout_ms = 900});
  EXPECT_THAT(error_of([&] { alone.step(); }), HasSubstr("workers 1, 2"));
  connect({.servers = servers, .size = 2}).close();
  expect_service({.servers = servers});
}

TEST(Server, EveryWorkerNamesAServerThatIsKilledOrPaused) {
  const ServerProcess healthy;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const ServerProcess victim;
    // A death is noticed with no help from the timeout.
    const ConnectOptions options = {.servers = {healthy.address(), victim.address()},
                                    .size = 2,
                                    .timeout_ms = signal == SIGKILL ? 60'000 : 1200};
    const Words errors = try_job(options, [&](Worker& worker) {
      worker.step();
      if (worker.rank() == 0) victim.signal(signal);
      step_for_ever(worker);
    });
    EXPECT_THAT(errors, Each(AllOf(HasSubstr("server 1 (" + victim.address() + ")"),
                                   HasSubstr(signal == SIGKILL ? "lost" : "waited 1200 ms"))));
  }
  expect_service({.servers = {healthy.address()}});
}

TEST(Server, AnInterruptEndsAWait) {
  const ServerProcess server;
  bool interrupt = false;
  Worker worker =
      connect({.servers = {server.address()}, .size = 2, .interrupted = [&] { return interrupt; }});
  interrupt = true;
  EXPECT_EQ(error_of([&] { worker.step(); }), "interrupted");
}

TEST(Server, ManyTinyStepsAndThenAnIdleServerSleeps) {
  const ServerProcess server({"--shards", "2"});
  run_job({.servers = {server.address()}, .size = 4}, [&](Worker& worker) {
    const Table table = worker.table(counter());
    for (int step = 0; step < 1000; ++step) {
      ASSERT_EQ(rows(table, {1}), Floats{static_cast<float>(-4 * step)});
      table.push(Ids{1}, Floats{1});
      worker.step();
    }
    const double before = server.processor_seconds();
    std::this_thread::sleep_for(1s);
    EXPECT_LT(server.processor_seconds() - before, 0.05);
    worker.step();
  });
}

TEST(Server, PrefetchesDoNotPileUpInFrontOfASlowServer) {
  const ServerProcess server;
  Worker worker = connect({.servers = {server.address()}});
  const Table table = worker.table(counter());
  std::atomic<std::int64_t> prefetches = 0;
  server.signal(SIGSTOP);
  const std::jthread wake([&] {
    std::this_thread::sleep_for(300ms);
    EXPECT_LE(prefetches, 1024);
    server.signal(SIGCONT);
  });
  for (; prefetches < 2000; ++prefetches) table.prefetch(Ids{prefetches});
}

void push_to_a_slow_server(const ServerProcess& server, bool shared_memory) {
  Worker worker = connect(
      {.servers = {server.address()}, .consistency = "stale:1000", .shared_memory = shared_memory});
  const Table table = worker.table({.name = "t", .dim = 256, .optimizer = Sgd{1}});
  Ids ids(1024);
  std::iota(ids.begin(), ids.end(), 0);
  const Floats mebibyte(ids.size() * 256, 1);
  std::atomic<int> pushes = 0;
  server.signal(SIGSTOP);
  const std::jthread wake([&] {
    std::this_thread::sleep_for(700ms);
    EXPECT_LE(pushes, RunOptions().queue_bytes_max >> 20);
    server.signal(SIGCONT);
  });
  for (; pushes < 200; ++pushes) {
    table.push(ids, mebibyte);
    worker.step();
  }
  EXPECT_THAT(rows(table, ids), Each(-200));
  worker.close();
}

TEST(Server, ASlowServerSlowsItsSenderAndCountsEverything) {
  const ServerProcess server;
  const std::int64_t before = server.peak_mib();
  push_to_a_slow_server(server, false);
  EXPECT_LT(server.peak_mib() - before, 48);
  // The worker's pages that the server reads count as resident in both.
  push_to_a_slow_server(server, true);
}

TEST(Server, SigtermSavesOneStepOfARunningJobOnServersThatStopInTurn) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  ServerProcess a({"--checkpoint", folder, "--shards", "2"});
  ServerProcess b({"--checkpoint", folder});
  Ids ids(3000);
  std::iota(ids.begin(), ids.end(), 0);
  std::promise<void> under_way;
  const std::jthread job([&] {
    const Words errors =
        try_job({.servers = {a.address(), b.address()}, .size = 3}, [&](Worker& worker) {
          const Table table = worker.table(counter());
          while (true) {
            table.push(ids, Floats(ids.size(), 1));
            worker.step();
            if (worker.steps() == 10 && worker.rank() == 0) under_way.set_value();
          }
        });
    EXPECT_THAT(errors, Each(HasSubstr("told to stop")));
  });
  under_way.get_future().wait_for(30s);
  EXPECT_EQ(a.stop(), 0);
  EXPECT_EQ(b.stop(), 0);

  Worker reader = local();
  const std::int64_t step = reader.load(folder).step;
  EXPECT_GE(step, 10);
  EXPECT_THAT(rows(reader.table(counter()), ids), Each(static_cast<float>(-3 * step)));
}

TEST(Server, SigtermSavesAFinishedJobAndTheNextServerLoadsIt) {
  const Scratch scratch;
  ServerProcess first({"--checkpoint", scratch.path("saved")});
  expect_service({.servers = {first.address()}});
  EXPECT_EQ(first.stop(), 0);

  // A job that never stepped does not hide that checkpoint.
  ServerProcess second({"--checkpoint", scratch.path("saved")});
  connect({.servers = {second.address()}}).table(counter());
  EXPECT_EQ(second.stop(), 0);

  const ServerProcess third({"--checkpoint", scratch.path("saved"), "--shards", "2"});
  run_job({.servers = {third.address()}, .size = 2}, [](Worker& worker) {
    EXPECT_EQ(worker.load(".").step, 1);
    EXPECT_EQ(rows(worker.table(counter()), {1, 2}), (Floats{-1, -2}));
    worker.save("copy");
  });
  EXPECT_EQ(local().load(scratch.path("saved/copy")).step, 1);
}

}  // namespace
}  // namespace gradsum::test
