// Processes with the variables that each launcher sets, and the names that keep jobs apart.

#include <fmt/format.h>
#include <sched.h>

#include <array>
#include <csignal>
#include <deque>

#include "tests/support/child.h"
#include "tests/tcp/support.h"
#include "worker/src/access.h"
#include "worker/src/job.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// The variables for process `rank` of two, in the launch with the number `launch`.
using Variables = Words (*)(int rank, int launch);

Words torchrun_variables(int rank, int launch) {
  return {"GRADSUM_JOB",           fmt::format("RANK={}", rank),
          "WORLD_SIZE=2",          "TORCHELASTIC_RUN_ID=none",
          "MASTER_ADDR=127.0.0.1", fmt::format("MASTER_PORT={}", 29500 + launch)};
}

Words srun_variables(int rank, int launch) {
  return {"GRADSUM_JOB",    fmt::format("SLURM_PROCID={}", rank),
          "SLURM_NTASKS=2", "SLURM_STEP_NUM_TASKS=2",
          "SLURM_JOB_ID=7", fmt::format("SLURM_STEP_ID={}", launch)};
}

Words torchrun_in_srun_variables(int rank, int launch) {
  Words words = torchrun_variables(rank, launch);
  words.insert(words.end(), {"SLURM_PROCID=0", "SLURM_NTASKS=1", "SLURM_STEP_ID=0"});
  return words;
}

/// MPICH's, with no way to reach the launcher, so that any MPI_Init makes a world of one.
Words other_mpi_variables(int rank, int launch) {
  return {fmt::format("GRADSUM_JOB=launch {}", launch),
          fmt::format("PMI_RANK={}", rank),
          "PMI_SIZE=2",
          "OMPI_MCA_ess_singleton_isolated=1",
          "OMPI_MCA_pml=ob1",
          "OMPI_MCA_btl=self"};
}

constexpr std::array<Variables, 4> all_launchers = {
    torchrun_variables, srun_variables, torchrun_in_srun_variables, other_mpi_variables};

/// Prints the job's size, and the sum over its workers of `value` by a table and by an allreduce.
void print_sums(Worker& worker, float value) {
  const Table table = worker.table(counter());
  table.push(Ids{0}, Floats{-value});
  worker.step();
  fmt::print("{} {} {}", worker.size(), rows(table, {0})[0],
             worker.allreduce(Tensor::from(Floats{value})).to_vector<float>()[0]);
}

Outcome run_with(const Words& variables, const RunOptions& options) {
  return Child(variables,
               [&] { return run(options, [](Worker& worker) { print_sums(worker, 1); }); })
      .wait();
}

Outcome connect_with(const Words& variables, const ConnectOptions& options) {
  return Child(variables,
               [&] {
                 Worker worker = connect(options);
                 print_sums(worker, 1);
                 return 0;
               })
      .wait();
}

/// Two launches of two processes call one server in the order A0, B1, A1, B0.
void expect_two_jobs(Variables variables,
                     const std::function<int(const Words& servers, int rank, float value)>& main) {
  const ServerProcess server;
  std::deque<Child> children;
  for (const auto& place : {std::pair{0, 0}, {1, 1}, {1, 0}, {0, 1}}) {
    children.emplace_back(variables(place.first, place.second), [&] {
      return main({server.address()}, place.first, place.second == 0 ? 1 : 100);
    });
    ASSERT_TRUE(server.logs("began"));
  }
  for (std::size_t i = 0; i < children.size(); ++i) {
    const Outcome outcome = children[i].wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, i % 2 == 0 ? "2 2 2" : "2 200 200");
  }
}

TEST(Launcher, ProcessesThatNothingJoinsStopAndSayHowToLaunch) {
  for (const Variables variables : all_launchers) {
    for (const int rank : {0, 1}) {
      const Outcome outcome = run_with(variables(rank, 0), {.servers = rank});
      EXPECT_EQ(outcome.status, 1);
      EXPECT_EQ(outcome.out, "");
      EXPECT_THAT(outcome.err, AllOf(HasSubstr("one of 2 processes"), HasSubstr("gradsum-server"),
                                     HasSubstr("mpirun")));
    }
  }
  const ServerProcess server;
  EXPECT_THAT(run_with({"WORLD_SIZE=2", "LOCAL_RANK=0"}, {.connect = {server.address()}}).err,
              HasSubstr("does not say both rank and size"));
}

TEST(Launcher, RunOnStandaloneServersMakesOneJobOfEachLaunch) {
  for (const Variables variables : all_launchers) {
    expect_two_jobs(variables, [](const Words& servers, int /*rank*/, float value) {
      return run({.connect = servers}, [&](Worker& worker) { print_sums(worker, value); });
    });
  }
}

TEST(Launcher, ConnectTakesTheJobsNameFromTheLauncherOrTheEnvironment) {
  for (const Variables variables : all_launchers) {
    expect_two_jobs(variables, [](const Words& servers, int rank, float value) {
      Worker worker = connect({.servers = servers, .rank = rank, .size = 2});
      print_sums(worker, value);
      return 0;
    });
  }
}

TEST(Launcher, AConnectedWorkerChoosesItsGpuByItsPlaceOnItsHostAndNotByItsRank) {
  expect_two_jobs(
      [](int rank, int launch) {
        Words words = torchrun_variables(rank, launch);
        words.push_back(fmt::format("LOCAL_RANK={}", 1 - rank));
        return words;
      },
      [](const Words& servers, int rank, float value) {
        Worker worker = connect({.servers = servers, .rank = rank, .size = 2});
        print_sums(worker, value);
        return detail::WorkerAccess::job(worker).local_rank() == 1 - rank ? 0 : 1;
      });
}

TEST(Launcher, AGivenNameComesBeforeThatOfTheEnvironment) {
  expect_two_jobs(
      [](int /*rank*/, int /*launch*/) { return Words{"GRADSUM_JOB=the same"}; },
      [](const Words& servers, int rank, float value) {
        Worker worker =
            connect({.servers = servers, .rank = rank, .size = 2, .job = std::to_string(value)});
        print_sums(worker, value);
        return 0;
      });
}

TEST(Launcher, SeveralWorkersWithNoNameAreRefused) {
  const ServerProcess server;
  const ConnectOptions three = {.servers = {server.address()}, .size = 3, .timeout_ms = 1000};
  const auto refusal = AllOf(HasSubstr("needs a name"), HasSubstr("GRADSUM_JOB"));
  EXPECT_THAT(connect_with({"GRADSUM_JOB"}, three).err, refusal);
  EXPECT_THAT(connect_with({"GRADSUM_JOB="}, three).err, refusal);
  // A launch of two processes does not hold all of a job of three.
  EXPECT_THAT(connect_with(torchrun_variables(0, 0), three).err, refusal);
  EXPECT_THAT(run_with({"GRADSUM_JOB", "RANK=0", "WORLD_SIZE=2"}, {.connect = three.servers}).err,
              HasSubstr("Set GRADSUM_JOB"));
}

TEST(Launcher, OneOfSeveralProcessesWorksAloneOnlyIfItSaysSo) {
  const ServerProcess server;
  const Words variables = torchrun_variables(1, 0);
  EXPECT_THAT(connect_with(variables, {.servers = {server.address()}}).err,
              HasSubstr("Give rank and size, or a job name"));
  // All processes of a launch inherit that variable, so it says nothing of this one.
  EXPECT_THAT(connect_with(other_mpi_variables(1, 0), {.servers = {server.address()}}).err,
              HasSubstr("Give rank and size"));
  EXPECT_EQ(connect_with(variables, {.servers = {server.address()}, .job = "own"}).out, "1 1 1");
  Child alone(variables, [] {
    Worker worker = local();
    print_sums(worker, 1);
    return 0;
  });
  EXPECT_EQ(alone.wait().out, "1 1 1");
}

TEST(Launcher, TheVariablesThatALoneMpiInitLeavesHideNoLauncher) {
  const ServerProcess server;
  for (const Variables variables : all_launchers) {
    Words words = variables(1, 0);
    words.insert(words.end(), {"GRADSUM_JOB", "PMIX_RANK=0", "PMIX_NAMESPACE=1"});
    EXPECT_THAT(connect_with(words, {.servers = {server.address()}}).err,
                HasSubstr("one of 2 processes"));
  }
}

TEST(Launcher, ABatchScriptOrALaunchOfOneIsOneProcess) {
  for (const Words& variables :
       {Words{"SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=8"},
        Words{"SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_STEP_ID=4294967290"},
        Words{"SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=1"},
        Words{"RANK=0", "WORLD_SIZE=1", "TORCHELASTIC_RUN_ID=none"}, Words{"RANK=3"}}) {
    const Outcome outcome = run_with(variables, {});
    EXPECT_EQ(outcome.out, "1 1 1") << outcome.err;
  }
}

TEST(Launcher, ARankThatIsBoundToOneOfManyCoresSaysSoOnce) {
  cpu_set_t all{};
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  if (CPU_COUNT(&all) < 2) GTEST_SKIP() << "this needs two processors";
  const auto notices = [](const Words& variables, int threads) {
    Child child(variables, [&] {
      cpu_set_t one{};
      CPU_SET(sched_getcpu(), &one);
      sched_setaffinity(0, sizeof one, &one);
      local({.threads = threads});
      return run({.threads = threads}, [](Worker& /*worker*/) {});
    });
    return child.wait().err;
  };
  const Words srun = {"SLURM_PROCID=0", "SLURM_NTASKS=1", "SLURM_STEP_ID=0"};
  EXPECT_THAT(notices(srun, 0), testing::MatchesRegex("[^\n]*--bind-to none[^\n]*\n"));
  EXPECT_EQ(notices(srun, 1), "");
  EXPECT_EQ(notices({}, 0), "");
}

TEST(Launcher, ConnectTellsAMistakeFromAJobThatCouldNotBegin) {
  const ServerProcess server;
  const std::string& address = server.address();
  const auto kind_of = [](const ConnectOptions& options) -> std::optional<Error::Kind> {
    try {
      connect(options);
    } catch (const Error& error) {
      return error.kind();
    }
    return std::nullopt;
  };
  EXPECT_EQ(kind_of({.servers = {address, "no port"}}), Error::Kind::refused);
  EXPECT_EQ(kind_of({.servers = {address, address}}), Error::Kind::refused);
  EXPECT_EQ(kind_of({.servers = {address}, .tls_ca_file = "absent"}), Error::Kind::refused);
  EXPECT_EQ(kind_of({.servers = {address}, .replicas = 2}), Error::Kind::refused);
  EXPECT_EQ(kind_of({.servers = {address}, .token = "wrong"}), Error::Kind::job_failed);
  server.signal(SIGSTOP);
  EXPECT_EQ(kind_of({.servers = {address}, .timeout_ms = 50}), Error::Kind::job_failed);
}

}  // namespace
}  // namespace gradsum::test
