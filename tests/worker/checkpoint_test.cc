#include <filesystem>

#include "tests/worker/ranks.h"

namespace gradsum::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

/// Launches `main` with a folder that is the same on all ranks, and removes it afterwards.
void with_folder(int ranks, const std::function<int(const std::string&)>& main) {
  on_ranks(ranks, [&] {
    const int rank = start_mpi();
    const std::string folder =
        std::filesystem::temp_directory_path() / ("gradsum-job-" + std::to_string(pid_of_rank(0)));
    const int status = main(folder);
    if (rank == 0) std::filesystem::remove_all(folder);
    return status;
  });
}

TEST(Checkpoint, StateSavedOnTwoServersLoadsOnThree) {
  with_folder(4, [](const std::string& folder) {
    const TableOptions options = {.name = "t", .dim = 1, .optimizer = Adagrad{.lr = 1, .eps = 0}};
    const Ids ids = {0, 1, 2, 3, 4, 5, 6};
    const int status = run_on_first(3, {.servers = 2}, [&](Worker& worker) {
      worker.table(options).push(ids, Floats(7, 3));
      worker.step();
      worker.save(folder);
    });
    return status | run_on_first(4, {.servers = 3}, [&](Worker& worker) {
             const Table table = worker.table(options);
             worker.load(folder);
             table.push(ids, Floats(7, 4));
             worker.step();
             EXPECT_THAT(rows(table, ids), Each(FloatEq(-1.8F)));
           });
  });
}

TEST(Checkpoint, ItHoldsEveryWorkersStepsWhateverTheConsistency) {
  with_folder(3, [](const std::string& folder) {
    const ParameterOptions copied = {
        .name = "p", .shape = {2}, .optimizer = Sgd{1}, .replicated = true};
    int status = 0;
    for (const char* consistency : {"sync", "stale:2", "async"}) {
      status |= run_on_first(3, {.consistency = consistency}, [&](Worker& worker) {
        const Table table = worker.table(counter());
        for (int step = 0; step < 5; ++step) {
          table.push({1, 2, 3}, {1, 1, 1});
          worker.step();
        }
        // So the lead falls to worker 1, and the rate is from a worker that does not lead.
        if (worker.rank() == 0) return;
        const Parameter parameter = worker.parameter(copied);
        parameter.push({1, 2});
        worker.step();
        if (worker.rank() == 2) table.set_lr(10);
        worker.save(folder, {.metadata = std::to_string(worker.rank())});
      });
      status |= run_on_first(3, {.servers = 1, .consistency = consistency}, [&](Worker& worker) {
        EXPECT_EQ(worker.load(folder).metadata, "1");
        EXPECT_EQ(worker.steps(), 6);
        EXPECT_THAT(worker.parameter(copied).pull().to_vector<float>(), ElementsAre(-2, -4));
        const Table table = worker.table(counter());
        table.push({3}, {1});
        worker.step();
        static_cast<void>(worker.allreduce(Tensor::zeros({1})));
        EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(-15, -15, -35));
      });
    }
    return status;
  });
}

TEST(Checkpoint, ARefusalReachesEveryWorkerAndTheJobGoesOn) {
  with_folder(3, [](const std::string& folder) {
    return run_on_first(3, {}, [&](Worker& worker) {
      const Table table = worker.table(counter());
      EXPECT_THAT(error_of([&] { worker.save(folder + std::to_string(worker.rank())); }),
                  HasSubstr("disagree"));
      worker.save(folder);
      if (worker.rank() == 0) {
        std::filesystem::resize_file(folder + "/checkpoint-000001/shard-2.safetensors", 9);
      }
      table.push({1}, {1});
      worker.step();
      EXPECT_THAT(error_of([&] { worker.load(folder); }), HasSubstr("shard-2.safetensors"));
      EXPECT_THAT(rows(table, {1}), ElementsAre(-3));
    });
  });
}

}  // namespace
}  // namespace gradsum::test
