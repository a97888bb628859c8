// Tables in the GPUs of several workers.

#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tests/gpu/random_job.h"
#include "tests/gpu/support.h"
#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class GpuTableJobs : public Gpu {
 protected:
  static TableOptions gpu_counter(Worker& worker) {
    return {.name = "t", .dim = 1, .rows = 20, .optimizer = Sgd{1}, .device = worker.cuda()};
  }
};

TEST_F(GpuTableJobs, RandomJobsAgreeWithTheHostAndAnyCacheGivesTheSameBits) {
  const Outcome outcome = launch(
      3,
      [&] {
        const int rank = start_mpi();
        const std::string folder = testing::TempDir() + "gradsum-" + std::to_string(pid_of_rank(0));
        for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
          expect_gpu_tables_agree(seed, folder, [&](const auto& function) {
            RunOptions options = {.threads = 1};
            if (seed % 3 == 2) options.transport = Transport::tcp;
            return run_on_first(2 + static_cast<int>(seed / 4 % 2), options, function);
          });
        }
        if (rank == 0) std::filesystem::remove_all(folder);
        return 0;
      },
      static_cast<int>(30 * seed_count(8)));
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

TEST_F(GpuTableJobs, GradientsAreAddedInRankOrderOnEveryShardWhetherOrNotAWorkerHasLeft) {
  on_workers(4, {0}, [&](Worker& worker) {
    const Table table = worker.table(gpu_counter(worker));
    // (1e8 + 1) - 1e8 is 0 in float32, and (1e8 - 1e8) + 1 is 1.
    const std::array<std::array<float, 4>, 2> gradients = {{{1e8F, 1, -1e8F}, {1e8F, -1e8F, 1}}};
    std::vector<std::int64_t> ids;
    std::vector<float> own;
    for (std::int64_t id = 0; id < 20; ++id) {
      ids.push_back(id);
      own.push_back(gradients.at(id % 2).at(worker.rank()));
    }
    const Tensor there = Tensor::from(ids).to(worker.cuda());
    for (int step = 1; step <= (worker.rank() == 3 ? 1 : 3); ++step) {
      table.push(there, Tensor::from(own, {20, 1}).to(there.device()));
      worker.step();
      const std::vector<float> rows = table.pull(there).to_vector<float>();
      for (std::size_t id = 0; id < 20; ++id) EXPECT_EQ(rows[id], id % 2 == 0 ? 0 : -step) << id;
    }
  });
}

TEST_F(GpuTableJobs, AWorkerPullsWhileTheOthersAreBusyAndABadIdHarmsNobody) {
  on_workers(2, {0}, [&](Worker& worker) {
    const Table table = worker.table(gpu_counter(worker));
    const Tensor ids = Tensor::from(std::vector<std::int64_t>{1, 2, 3, 4}).to(worker.cuda());
    table.push(ids, Tensor::full({4, 1}, 1, DType::float32, ids.device()));
    worker.step();
    // The second worker waits, outside gradsum, for the first to finish.
    const std::string done = testing::TempDir() + "gradsum-done-" + std::to_string(pid_of_rank(0));
    if (worker.rank() == 0) {
      EXPECT_THAT(error_of([&] { table.pull(multiply(ids, multiply(ids, ids))); }),
                  HasSubstr("[0, 20), got id 64"));
      for (int i = 0; i < 20; ++i)
        EXPECT_THAT(table.pull(ids).to_vector<float>(), ElementsAre(-2, -2, -2, -2));
      std::filesystem::create_directory(done);
    } else {
      while (!std::filesystem::remove(done))
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    worker.step();
  });
}

TEST_F(GpuTableJobs, JobsThatCannotHoldOneRefuseItAndGoOn) {
  on_ranks(3, [&] {
    start_mpi();
    const auto expect_refusal = [&](const RunOptions& options, const char* cause, int on_gpu = 3) {
      return run_on_first(3, options, [&](Worker& worker) {
        TableOptions table = gpu_counter(worker);
        if (worker.rank() >= on_gpu) table.device = {};
        EXPECT_THAT(error_of([&] { worker.table(table); }),
                    AllOf(HasSubstr("GPU"), HasSubstr(cause)));
        table.device = {};
        worker.table(table).push({1}, {1});
        worker.step();
      });
    };
    return expect_refusal({.servers = 1}, "each worker must hold a shard") |
           expect_refusal({.transport = Transport::tcp, .replicas = 2},
                          "each worker must hold a shard") |
           expect_refusal({.consistency = "async"}, "must be sync") |
           expect_refusal({}, "the workers disagree", 1);
  });
}

}  // namespace
}  // namespace gradsum::test
