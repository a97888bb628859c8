// TCP under mpirun.

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "tests/tcp/support.h"
#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;

/// A server that the test starts once, and whose address its ranks inherit.
class SharedServer {
 public:
  SharedServer() {
    if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) return;
    setenv(variable, server_.emplace(Words{"--shards", "2"}).address().c_str(), 1);
  }
  static Words addresses() { return {std::getenv(variable)}; }

 private:
  static constexpr const char* variable = "GRADSUM_TEST_SERVER";
  std::optional<ServerProcess> server_;
};

TEST(Ranks, TcpAndStandaloneServersGiveTheBitsOfMpi) {
  const SharedServer server;
  on_ranks(5, [] {
    start_mpi();
    const std::vector<RunOptions> jobs = {
        {.servers = 1},
        {.transport = Transport::tcp},
        {.servers = 1, .transport = Transport::tcp, .tcp_interface = "lo"},
        {.servers = 2, .transport = Transport::tcp},
        {.transport = Transport::tcp, .replicas = 2},
        {.servers = 2, .transport = Transport::tcp, .replicas = 2, .drop_workers = true},
        {.connect = SharedServer::addresses()}};
    int status = 0;
    Floats first;
    for (const RunOptions& options : jobs) {
      status |= run_on_first(3 + options.servers, options, [&](Worker& worker) {
        const Floats result = train(worker);
        if (first.empty()) first = result;
        EXPECT_TRUE(result == first);
        EXPECT_EQ(worker.allreduce(Tensor::from(Floats{2})).to_vector<float>(), Floats{6});
      });
    }
    return status;
  });
  EXPECT_EQ(run({.connect = SharedServer::addresses()}, train), 0);
}

TEST(Ranks, WithReplicasAFolderIsTheWorkersAndNothingElseIsSaved) {
  on_ranks(3, [] {
    const int rank = start_mpi();
    const Scratch own;
    std::filesystem::current_path(own.path(""));
    const int status =
        run({.servers = 2, .transport = Transport::tcp, .replicas = 2}, [](Worker& worker) {
          train(worker);
          worker.save("model");
        });
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator("."), {}), rank == 0 ? 1 : 0);
    return status;
  });
}

TEST(Ranks, AFailureOnOneRankReachesAllAndTheNextJobRuns) {
  const SharedServer server;
  const Outcome outcome = launch(3, [] {
    const int rank = start_mpi();
    const auto late = [](Worker& worker) {
      worker.step();
      if (worker.rank() != 1) return;
      worker.step();
      throw std::runtime_error("late trouble");
    };
    const Words servers = SharedServer::addresses();
    EXPECT_EQ(run({.transport = Transport::tcp}, late), 1);
    EXPECT_EQ(run({.servers = 1, .transport = Transport::tcp}, late), 1);
    EXPECT_EQ(run({.connect = servers}, late), 1);
    EXPECT_EQ(run({.connect = servers, .token = rank == 2 ? "wrong" : ""}, train), 1);
    EXPECT_EQ(run({.servers = 1, .transport = Transport::tcp, .tcp_interface = "absent"}, train),
              1);
    EXPECT_EQ(run({.transport = rank == 0 ? Transport::tcp : Transport::mpi}, train), 1);
    return run({.connect = servers}, train);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  for (const char* text : {"rank 0: late trouble (on rank 1)", "started without one (on rank 2)",
                           "got \"absent\" (on rank 2)", "transport=tcp, but rank 1"}) {
    EXPECT_THAT(outcome.err, HasSubstr(text));
  }
}

TEST(Ranks, WorkersThatOutliveAKilledServerNameItWithoutATimeout) {
  setenv("OMPI_MCA_orte_enable_recovery", "1", 1);
  const Outcome outcome = launch(
      3,
      [] {
        start_mpi();
        const int server = pid_of_rank(2);
        return run({.servers = 1, .transport = Transport::tcp}, [&](Worker& worker) {
          worker.step();
          if (worker.rank() == 0) kill(server, SIGKILL);
          while (true) worker.step();
        });
      },
      30);
  unsetenv("OMPI_MCA_orte_enable_recovery");
  EXPECT_FALSE(outcome.timed_out);
  EXPECT_THAT(outcome.err, HasSubstr("rank 0: lost server 0 (rank 2)"));
  EXPECT_THAT(outcome.err, HasSubstr("rank 1: lost server 0 (rank 2)"));
}

TEST(Ranks, AJobWithoutOneWorkerAndOneServerEndsWithoutAHang) {
  setenv("OMPI_MCA_orte_enable_recovery", "1", 1);
  const Outcome outcome = launch(
      5,
      [] {
        start_mpi();
        const int server = pid_of_rank(3);
        const RunOptions options = {.servers = 2,
                                    .transport = Transport::tcp,
                                    .timeout_ms = 4000,
                                    .replicas = 2,
                                    .drop_workers = true};
        return run(options, [&](Worker& worker) {
          const Table table = worker.table(counter());
          for (int step = 0; step < 6; ++step) {
            if (worker.rank() == 0 && step == 2) raise(SIGKILL);
            if (worker.rank() == 1 && step == 4) kill(server, SIGSTOP);
            table.push(Ids{0, 1}, Floats{1, 1});
            worker.step();
          }
          const Tensor sum = worker.allreduce(table.pull(Ids{0, 1}));
          if (sum.to_vector<float>() == Floats{-28, -28}) std::puts("the rows are right");
        });
      },
      30);
  unsetenv("OMPI_MCA_orte_enable_recovery");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("the rows are right"));
  EXPECT_THAT(outcome.err, HasSubstr("rank 2: dropped worker 0 after 2 steps"));
}

}  // namespace
}  // namespace gradsum::test
