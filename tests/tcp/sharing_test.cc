// Rows in shared memory between a worker and a gradsum-server of one host.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <numeric>
#include <thread>

#include "tests/support/child.h"
#include "tests/support/errors.h"
#include "tests/tcp/support.h"

namespace gradsum::test {
namespace {

using testing::Each;
using testing::HasSubstr;

/// How many segments the process has mapped with these permissions: "rw-s" or "r--s".
int segments_of(int pid, const std::string& permissions) {
  std::ifstream maps("/proc/" + std::to_string(pid) + "/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("memfd:gradsum") != std::string::npos &&
                     line.find(permissions) != std::string::npos
                 ? 1
                 : 0;
  }
  return count;
}

bool lets_go_of_all(int pid) {
  for (int i = 0; i < 4000; ++i, std::this_thread::sleep_for(5ms)) {
    if (segments_of(pid, "-s") == 0) return true;
  }
  return false;
}

/// Takes steps on 1 MiB of rows, and returns whether each pull was right.
bool count_to(Worker& worker, int steps) {
  const Table table = worker.table({.name = "t", .dim = 256, .optimizer = Sgd{1}});
  Ids ids(1024);
  std::iota(ids.begin(), ids.end(), 0);
  for (auto step = static_cast<int>(worker.steps()); step < steps; ++step) {
    if (rows(table, ids) != Floats(ids.size() * 256, static_cast<float>(-step))) return false;
    table.push(ids, Floats(ids.size() * 256, 1));
    worker.step();
  }
  return true;
}

TEST(SharedMemory, EachSideOnlyReadsTheOthersAndBothLetGoWithTheJob) {
  const ServerProcess server;
  run_job({.servers = {server.address()}}, [&](Worker& worker) {
    EXPECT_TRUE(count_to(worker, 5));
    for (const int pid : {getpid(), server.pid()}) {
      EXPECT_EQ(segments_of(pid, "rw-s"), 1);
      EXPECT_EQ(segments_of(pid, "r--s"), 1);
    }
  });
  EXPECT_TRUE(lets_go_of_all(server.pid()));
  EXPECT_TRUE(lets_go_of_all(getpid()));
}

TEST(SharedMemory, EitherSideCanTurnItOffAndTheBitsStay) {
  const ServerProcess sharing;
  const ServerProcess refusing({"--no-shared-memory"});
  std::vector<Floats> results;
  for (const auto& [server, wanted] :
       {std::pair{&sharing, true}, {&sharing, false}, {&refusing, true}}) {
    const bool shares = server == &sharing && wanted;
    const int pid = server->pid();
    EXPECT_TRUE(lets_go_of_all(pid));
    run_job({.servers = {server->address()}, .size = 3, .shared_memory = wanted},
            [&](Worker& worker) {
              Floats result = train(worker);
              EXPECT_EQ(segments_of(pid, "-s") > 0, shares);
              if (worker.rank() == 0) results.push_back(std::move(result));
            });
    EXPECT_TRUE(results.back() == results.front());
  }
}

TEST(SharedMemory, APulledTensorOutlivesItsServerAndLaterPullsLeaveItAlone) {
  const ServerProcess server;
  Worker worker = connect({.servers = {server.address()}});
  const Parameter parameter =
      worker.parameter({.name = "p", .shape = {1 << 16}, .optimizer = Sgd{1}});
  ASSERT_TRUE(count_to(worker, 3));
  const Tensor before = parameter.pull();
  parameter.push(Floats(1 << 16, 1));
  ASSERT_TRUE(count_to(worker, 6));
  const Tensor after = parameter.pull();
  after.data<float>()[0] = -1;  // It is the caller's to write.

  server.signal(SIGKILL);
  EXPECT_THAT(error_of([&] { count_to(worker, 7); }), HasSubstr(server.address()));
  EXPECT_THAT(before.to_vector<float>(), Each(0));
  EXPECT_THAT(after.to_vector<float>(), Each(-1));
}

TEST(SharedMemory, AKilledWorkerIsNoticedAndLeavesNothing) {
  const ServerProcess server;
  const Outcome outcome =
      Child({}, [&] {
        Worker worker = connect({.servers = {server.address()}});
        return count_to(worker, 5) && segments_of(server.pid(), "r--s") == 1 ? raise(SIGKILL) : 1;
      }).wait();
  EXPECT_EQ(outcome.status, 128 + SIGKILL);
  EXPECT_TRUE(lets_go_of_all(server.pid()));
  expect_service({.servers = {server.address()}});
}

TEST(SharedMemory, AProcessThatCanHaveNoneSaysSoOnceAndUsesItsSocket) {
  const ServerProcess server;
  const Outcome outcome = Child({}, [&] {
                            const rlimit small = {64 << 20, 64 << 20};
                            setrlimit(RLIMIT_FSIZE, &small);
                            Worker worker = connect({.servers = {server.address()}});
                            const bool counted =
                                count_to(worker, 5) && segments_of(getpid(), "rw-s") == 0;
                            worker.close();
                            return counted ? 0 : 2;
                          }).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("shared memory cannot be had (ulimit -f"));
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
}

}  // namespace
}  // namespace gradsum::test
