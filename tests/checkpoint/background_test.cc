#include <numeric>
#include <random>
#include <thread>

#include "ps/src/checkpoint/folder.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Ids first_ids(std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

TEST(SaveAsync, ItsFilesAreThoseOfABlockingSaveWhateverHappensMeanwhile) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Scratch folder;
    // With the limit, the old rows do not fit in memory.
    Cluster cluster(2, {.files = ps::real_files(),
                        .memory_bytes_max = seed % 2 == 0 ? SIZE_MAX : 5'000'000,
                        .slice_bytes = 200'000});
    Worker& worker = cluster.worker();
    const Model model(worker);
    TableOptions options = {.name = "large", .dim = 24, .optimizer = Adagrad{}, .init = Normal{}};
    if (seed % 3 == 0) options.evict_after_steps = 3;
    if (seed % 4 == 1) options.min_count = 2;
    if (seed % 5 == 0) options.storage = DType::bfloat16;
    const Table large = worker.table(options);
    const auto draw = [&](std::size_t count) {
      Ids ids(count);
      for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % 20'000);
      return ids;
    };
    const auto train = [&](std::size_t count) {
      large.push(draw(count), Floats(count * 24, 1));
      model.train(1);
    };
    for (int step = 0; step < 3; ++step) train(seed % 7 == 0 ? 500 : 12'000);
    worker.save(folder / "blocking");
    const Saving saving = worker.save_async(folder / "async", {.metadata = "text"});
    for (int step = 0; step < 4; ++step) {
      train(8000);
      large.erase(draw(100));
      large.assign(draw(100), Floats(2400, 5));
      worker.table({.name = "later " + std::to_string(step), .dim = 1});
    }
    saving.get();
    for (const std::string shard : {"0", "1"}) {
      const std::string file = "/checkpoint-000001/shard-" + shard + ".safetensors";
      EXPECT_TRUE(read_file(folder / "async" + file) == read_file(folder / "blocking" + file));
    }
    const Reader reader = open(folder / "async");
    EXPECT_EQ(std::tuple(reader.step(), saving.step(), reader.metadata()),
              std::tuple(3, 3, "text"));
  }
}

TEST(SaveAsync, TheShardsPublishItWithNoWorker) {
  const Scratch folder;
  Cluster cluster(3, {.files = ps::real_files()});
  Model(cluster.worker()).train(2);
  cluster.worker().save_async(folder.path());
  cluster.delivers = [](const auto& /*request*/) { return false; };
  for (int i = 0; i < 6000 && !std::filesystem::exists(folder / "checkpoint-000001"); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(open(folder.path()).step(), 2);
}

/// A table of 20,000 rows, all of which change in each step, on a shard with little more memory.
struct Cramped {
  explicit Cramped(std::size_t memory_bytes_max)
      : cluster(1, {.files = disk, .memory_bytes_max = memory_bytes_max}) {
    step(20'000);
  }
  void step(std::size_t count) {
    table.push(first_ids(count), Floats(count * 64, -1));
    cluster.worker().step();
  }
  ps::MemoryBudget& budget() { return cluster.shard(0).catalog().budget(); }

  std::shared_ptr<MemoryFiles> disk = std::make_shared<MemoryFiles>();
  Cluster cluster;
  Table table = cluster.worker().table({.name = "t", .dim = 64, .optimizer = Sgd{.lr = 1}});
};

TEST(SaveAsync, ItsMemoryFollowsWhatChangesAndYieldsToTheTables) {
  Cramped job(14'000'000);
  const Saving saving = job.cluster.worker().save_async("/c");
  EXPECT_EQ(job.budget().lent(), 0U);
  job.step(100);
  EXPECT_EQ(job.budget().lent(), 256U << 10);
  job.step(20'000);
  EXPECT_GT(job.budget().lent(), 2'000'000U);
  EXPECT_LE(job.budget().lent(), job.budget().room() / 2);
  job.step(40'000);
  EXPECT_LE(job.budget().used() + job.budget().lent(), 14'000'000U);
  saving.get();
  EXPECT_EQ(job.budget().lent(), 0U);
  job.cluster.worker().load("/c");
  EXPECT_EQ(rows(job.table, first_ids(20'000)), Floats(std::size_t{20'000} * 64, 1));
  EXPECT_THAT(job.disk->list("/c/checkpoint-000001"), testing::SizeIs(2));
}

TEST(SaveAsync, ADiskThatCannotTakeTheOldRowsFailsTheSaveAndNotTheStep) {
  Cramped job(8'000'000);
  const Saving saving = job.cluster.worker().save_async("/c");
  job.disk->before = [](const std::string& /*action*/) -> bool { throw Error("no space left"); };
  job.step(20'000);
  job.disk->before = MemoryFiles().before;
  EXPECT_THAT(error_of([&] { saving.get(); }), HasSubstr("no space left"));
  EXPECT_EQ(rows(job.table, {19'999}), Floats(64, 2));
  EXPECT_THAT(job.disk->list("/c"), testing::IsEmpty());
}

TEST(SaveAsync, AFailureThatNoGetHasThrownReachesTheNextSaveLoadOrCloseOnce) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster cluster(2, {.files = disk});
  Worker& worker = cluster.worker();
  const Model model(worker);
  const auto fail_one = [&] {
    model.train(1);
    Saving saving = worker.save_async("/c");
    disk->before = [thrown = false](const std::string& /*action*/) mutable {
      if (!std::exchange(thrown, true)) throw Error("no space left");
      return true;
    };
    return saving;
  };
  const auto of_step = [](int step) {
    return AllOf(HasSubstr("save_async of step " + std::to_string(step)), HasSubstr("no space"));
  };
  fail_one();
  model.train(1);
  EXPECT_THAT(error_of([&] { worker.save("/d"); }), of_step(1));
  EXPECT_EQ(worker.find_checkpoint("/d").value().step, 2);
  worker.save("/c");
  fail_one();
  EXPECT_THAT(error_of([&] { worker.load("/c/"); }), of_step(3));
  EXPECT_EQ(worker.load("/c").step, 2);
  const Saving told = fail_one();
  EXPECT_THAT(error_of([&] { told.get(); }), HasSubstr("no space"));
  const Saving last = fail_one();
  EXPECT_THAT(error_of([&] { worker.close(); }), of_step(4));
  EXPECT_TRUE(cluster.shard(1).finished());
  EXPECT_THAT(error_of([&] { last.get(); }), HasSubstr("no space"));
}

TEST(SaveAsync, AnErasureMeanwhileIsInTheNextSave) {
  Cramped job(SIZE_MAX);
  Worker& worker = job.cluster.worker();
  worker.save_async("/c");
  job.table.erase({7});
  worker.save_async("/c", {.incremental = true});
  worker.load("/c");
  EXPECT_EQ(rows(job.table, {7}), Floats(64, 0));
}

TEST(SaveAsync, AnIncrementOnRottenFilesFailsAndPrunesNothing) {
  Cramped job(SIZE_MAX);
  Worker& worker = job.cluster.worker();
  worker.save("/c");
  worker.save("/c");
  const std::string path = "/c/checkpoint-000002/shard-0.safetensors";
  std::string bytes = ps::read_text(*job.disk, path);
  bytes.back() ^= 1;
  ps::write_text(*job.disk, path, bytes);
  const SaveOptions options = {.incremental = true};
  EXPECT_THAT(error_of([&] { worker.save_async("/c", options).get(); }), HasSubstr("altered"));
  EXPECT_EQ(worker.load("/c/checkpoint-000001").step, 1);
  worker.save_async("/c", options).get();
  EXPECT_EQ(worker.load("/c").step, 1);
}

}  // namespace
}  // namespace gradsum::test
