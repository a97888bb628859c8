#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <fstream>
#include <numeric>
#include <thread>

#include "tests/worker/ranks.h"

namespace {
std::atomic<std::int64_t> bytes_sent{0};
}

// MPI's profiling interface: the library's sends come through here.
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  bytes_sent += count;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

namespace gradsum::test {

std::int64_t mpi_bytes_sent() { return bytes_sent; }

namespace {

using namespace std::chrono_literals;
using testing::Each;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// Sanitizers keep freed memory and shadow the rest.
constexpr bool measures_memory = false;
#else
constexpr bool measures_memory = true;
#endif

std::int64_t peak_mib(int pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  std::int64_t kib = 0;
  status >> kib;
  EXPECT_GT(kib, 0);
  return measures_memory ? kib / 1024 : 0;
}

double processor_seconds(int pid) {
  clockid_t clock{};
  timespec time{};
  EXPECT_EQ(clock_getcpuclockid(pid, &clock), 0);
  EXPECT_EQ(clock_gettime(clock, &time), 0);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

/// The last rank is the server, and the workers get its process id.
void with_server(int ranks, RunOptions options, const std::function<void(Worker&, int)>& function) {
  on_ranks(ranks, [&] {
    start_mpi();
    const int server = pid_of_rank(ranks - 1);
    options.servers = 1;
    return run(options, [&](Worker& worker) { function(worker, server); });
  });
}

TEST(Resources, BytesAndMemoryFollowTheDistinctRowsAndNotTheHeight) {
  with_server(2, {.shared_memory = false}, [](Worker& worker, int server) {
    const Table table =
        worker.table({.name = "t", .dim = 16, .rows = 30'000'000, .optimizer = Sgd{1}});
    Ids ids(3000);
    for (std::size_t i = 0; i < ids.size(); ++i)
      ids[i] = static_cast<std::int64_t>(i % 1000) * 30'000;
    const std::int64_t before = mpi_bytes_sent();
    table.push(ids, Floats(ids.size() * 16, 1));
    worker.step();
    EXPECT_NEAR(static_cast<double>(mpi_bytes_sent() - before), 72'000, 400);
    EXPECT_THAT(rows(table, ids), Each(-3));
    EXPECT_LT(peak_mib(server), 50);
  });
}

TEST(Resources, OnOneHostTheIdsAreSentOnceAndTheRowsNever) {
  with_server(2, {}, [](Worker& worker, int /*server*/) {
    const Table table = worker.table({.name = "t", .dim = 64, .optimizer = Sgd{1}});
    Ids ids(1000);
    std::int64_t before = 0;
    for (int step = 0; step < 5; ++step) {
      before = mpi_bytes_sent();
      std::iota(ids.begin(), ids.end(), 1000 * (step % 2));
      EXPECT_THAT(rows(table, ids), Each(-(step / 2)));
      table.push(ids, Floats(ids.size() * 64, 1));
      worker.step();
    }
    EXPECT_NEAR(static_cast<double>(mpi_bytes_sent() - before), 8'000, 600);
  });
}

TEST(Resources, PullingUnseenIdsStoresNothing) {
  with_server(2, {}, [](Worker& worker, int server) {
    const Table table = worker.table({.name = "t", .dim = 256, .init = Constant{1}});
    Ids ids(1000);
    const std::int64_t before = peak_mib(server);
    for (std::int64_t batch = 0; batch < 200; ++batch) {
      std::iota(ids.begin(), ids.end(), batch * 1000);
      EXPECT_EQ(*table.pull(ids).data<float>(), 1);
    }
    EXPECT_LT(peak_mib(server) - before, 20);
  });
}

TEST(Resources, ManyTinyStepsOnMoreRanksThanCoresAndThenAnIdleServerSleeps) {
  with_server(5, {}, [](Worker& worker, int server) {
    const Table table = worker.table(counter());
    for (int step = 0; step < 1000; ++step) {
      ASSERT_EQ(rows(table, {1}), Floats{static_cast<float>(-4 * step)});
      table.push(Ids{1}, Floats{1});
      worker.step();
    }
    const double before = processor_seconds(server);
    std::this_thread::sleep_for(5s);
    EXPECT_LT(processor_seconds(server) - before, 0.05 * 5);
    worker.step();
  });
}

TEST(Resources, ASlowServerSlowsItsSenderAndCountsEverything) {
  with_server(2, {.queue_bytes_max = 4 << 20}, [](Worker& worker, int server) {
    const Table table = worker.table({.name = "t", .dim = 256, .optimizer = Sgd{1}});
    Ids ids(1024);
    std::iota(ids.begin(), ids.end(), 0);
    const Floats mebibyte(ids.size() * 256, 1);
    const std::int64_t own_before = peak_mib(getpid());
    const std::int64_t server_before = peak_mib(server);
    kill(server, SIGSTOP);
    const std::jthread wake([&] {
      std::this_thread::sleep_for(1s);
      kill(server, SIGCONT);
    });
    for (int push = 0; push < 200; ++push) {
      table.push(ids, mebibyte);
      table.pull_async(ids);
      if (push >= 100) worker.step();
    }
    EXPECT_THAT(rows(table, ids), Each(-200));
    EXPECT_LT(peak_mib(getpid()) - own_before, 24);
    EXPECT_LT(peak_mib(server) - server_before, 24);
  });
}

}  // namespace
}  // namespace gradsum::test
