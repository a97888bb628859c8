#include "tests/worker/ranks.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace gradsum::test {

Outcome launch(int ranks, const std::function<int()>& main, int timeout_s) {
  if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) {
    const int status = main();
    std::exit(testing::Test::HasFailure() ? 2 : status);
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return run_mpi(ranks,
                 {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_brief=1",
                  std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()},
                 timeout_s);
}

void on_ranks(int ranks, const std::function<int()>& main) {
  const Outcome outcome = launch(ranks, [&] {
    const int status = main();
    std::puts("rank finished");
    return status;
  });
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, testing::HasSubstr("rank finished"));
}

int start_mpi(bool with_threads) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
  std::atexit([] { MPI_Finalize(); });
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int pid_of_rank(int rank) {
  int pid = getpid();
  MPI_Bcast(&pid, 1, MPI_INT, rank, MPI_COMM_WORLD);
  return pid;
}

int run_on_first(int ranks, RunOptions options, const std::function<void(Worker&)>& function) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < ranks ? 0 : MPI_UNDEFINED, rank, &comm);
  if (comm == MPI_COMM_NULL) return 0;
  options.communicator = MPI_Comm_c2f(comm);
  const int status = run(options, function);
  MPI_Comm_free(&comm);
  return status;
}

void on_workers(int workers, const std::vector<int>& servers,
                const std::function<void(Worker&)>& function, RunOptions options) {
  on_ranks(workers + std::ranges::max(servers), [&] {
    start_mpi();
    int status = 0;
    for (const int count : servers) {
      SCOPED_TRACE(std::to_string(count) + " servers");
      options.servers = count;
      status |= run_on_first(workers + count, options, function);
    }
    return status;
  });
}

}  // namespace gradsum::test
