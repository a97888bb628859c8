#include <mpi.h>

#include <random>
#include <thread>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Runs `function` on 3 workers, over each transport, with shards beside them and on a server.
void on_every_transport(const std::string& consistency,
                        const std::function<void(Worker&)>& function) {
  on_ranks(4, [&] {
    start_mpi();
    int status = 0;
    for (const Transport transport : {Transport::mpi, Transport::tcp}) {
      for (const int servers : {0, 1}) {
        status |= run_on_first(
            3 + servers, {.servers = servers, .consistency = consistency, .transport = transport},
            function);
      }
    }
    return status;
  });
}

/// Keeps worker 2 back until worker 0 calls it too, with no message of gradsum's.
void hold_back_worker_2(const Worker& worker) {
  if (worker.rank() == 0) MPI_Send(nullptr, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
  if (worker.rank() == 2) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

TEST(Stale, APullSeesAllStepsUpToTheBoundAndTheEndIsThatOfSync) {
  on_every_transport("stale:3", [](Worker& worker) {
    const Table table = worker.table(counter("t", Reduce::mean));
    std::mt19937 random(worker.rank());
    for (int step = 1; step <= 40; ++step) {
      if (random() % 8 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
      table.push({worker.rank()}, {-3});
      worker.step();
      EXPECT_THAT(rows(table, {0, 1, 2}), Each(AllOf(testing::Ge(step - 3), testing::Le(step))));
    }
    barrier(worker);
    EXPECT_THAT(rows(table, {0, 1, 2}), Each(40));
  });
}

TEST(Stale, AWorkerRunsAheadByTheBoundAndMayLeaveEarly) {
  on_every_transport("stale:3", [](Worker& worker) {
    const Table table = worker.table(counter());
    if (worker.rank() == 2) hold_back_worker_2(worker);
    for (int step = 0; step < (worker.rank() == 2 ? 9 : 3); ++step) {
      table.push({5}, {1});
      worker.step();
    }
    if (worker.rank() == 0) hold_back_worker_2(worker);
    if (worker.rank() != 2) return;
    barrier(worker);
    EXPECT_THAT(rows(table, {5}), ElementsAre(-15));
  });
}

TEST(Async, NobodyWaitsAndNoPushIsLost) {
  on_every_transport("async", [](Worker& worker) {
    const Table table = worker.table(counter());
    const Parameter parameter = worker.parameter({.name = "p", .shape = {1}, .optimizer = Sgd{1}});
    if (worker.rank() == 2) hold_back_worker_2(worker);
    for (int step = 1; step <= 50 + worker.rank(); ++step) {
      table.push({worker.rank(), 7, 8, 9}, {-1, 1, 1, 1});
      parameter.push({1});
      worker.step();
      EXPECT_THAT(rows(table, {worker.rank()}), ElementsAre(step));
    }
    if (worker.rank() == 0) hold_back_worker_2(worker);
    if (worker.rank() == 1) return table.push({7, 8, 9}, {1, 1, 1});
    barrier(worker);
    EXPECT_THAT(parameter.pull().to_vector<float>(), ElementsAre(-153));
    // What worker 1 left with may still be on its way to another shard than the first.
    for (int tries = 0; tries < 100'000 && rows(table, {7, 8, 9}) != Floats(3, -154); ++tries) {
    }
    EXPECT_THAT(rows(table, {7, 8, 9}), Each(-154));
  });
}

TEST(Consistency, OneThatIsUnknownIsRefused) {
  for (const char* text : {"", "stale", "stale:", "stale:-1", "stale:1025", "stale:2x", "ssp"}) {
    testing::internal::CaptureStderr();
    EXPECT_EQ(run({.consistency = text}, [](Worker& /*worker*/) {}), 1);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("sync, async or stale:N"));
  }
}

}  // namespace
}  // namespace gradsum::test
