// Checkpoints of tables with admission, eviction and bfloat16 rows.

#include <numeric>
#include <random>

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/saver.h"
#include "ps/src/standalone/final_save.h"
#include "ps/src/tables/catch_up.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"
#include "tests/support/process.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// Tables with mixes of the options, and ids that drift.
class Stream {
 public:
  explicit Stream(Worker& worker) : worker_(worker) {
    for (const int mix : {1, 2, 3, 7}) {
      TableOptions table = {.name = "mix " + std::to_string(mix),
                            .dim = 3,
                            .optimizer = Sgd{.lr = 0.5, .momentum = 0.5},
                            .init = Uniform{},
                            .min_count = (mix & 1) != 0 ? 3 : 1,
                            .storage = (mix & 4) != 0 ? DType::bfloat16 : DType::float32};
      if ((mix & 2) != 0) table.evict_after_steps = 5;
      tables_.push_back(worker.table(table));
    }
  }

  void train(int steps) const {
    for (; steps > 0; --steps) {
      std::mt19937 random(worker_.steps());
      for (const Table& table : tables_) {
        Ids ids(8);
        for (std::int64_t& id : ids) id = worker_.steps() + static_cast<int>(random() % 24);
        Floats gradients(24);
        for (float& value : gradients) value = static_cast<float>(random() % 2001) / 1024;
        table.push(ids, gradients);
      }
      worker_.step();
    }
  }

  std::vector<Floats> values() const {
    Ids ids(80);
    std::iota(ids.begin(), ids.end(), 0);
    std::vector<Floats> all;
    for (const Table& table : tables_) all.push_back(rows(table, ids));
    return all;
  }

 private:
  Worker& worker_;
  std::vector<Table> tables_;
};

std::vector<Floats> undisturbed_stream(int steps) {
  Worker worker = local();
  const Stream stream(worker);
  stream.train(steps);
  return stream.values();
}

void push_ones(Worker& worker, const Table& table, const Ids& ids) {
  table.push(ids, Floats(ids.size(), 1));
  worker.step();
}

TEST(TableOptions, AChainOfIncrementsOnChangingShardsGoesOnWithTheSameBits) {
  const auto disk = std::make_shared<MemoryFiles>();
  int steps = 0;
  for (const int shards : {2, 2, 3, 1, 4}) {
    Cluster cluster(shards, {.files = disk, .slice_bytes = 200});
    const Stream stream(cluster.worker());
    if (steps > 0) cluster.worker().load("/c");
    for (const int more : {2, 1, 6}) {
      ASSERT_EQ(stream.values(), undisturbed_stream(steps));
      stream.train(more);
      steps += more;
      cluster.worker().save("/c", {.incremental = true});
    }
  }
  const std::string latest = ps::Folder(*disk, "/c").latest().path.value();
  EXPECT_EQ(ps::read_manifest(*disk, latest).files.size(), 3U * (2 + 2 + 3 + 1 + 4));
}

TEST(TableOptions, StoppingShardsSaveThemAndALoadTurnsTheClockBack) {
  Cluster cluster(2, {.files = std::make_shared<MemoryFiles>()});
  const Stream stream(cluster.worker());
  stream.train(12);
  ps::FinalSave first(cluster.shard(0), {.folder = "/c", .idle_max = std::chrono::seconds(1)});
  ps::FinalSave second(cluster.shard(1), {.folder = "/c", .idle_max = std::chrono::seconds(1)});
  for (int round = 0; round < 4; ++round) {
    for (ps::FinalSave* save : {&first, &second}) save->advance({});
  }
  stream.train(20);
  cluster.worker().load("/c");
  stream.train(3);
  EXPECT_EQ(stream.values(), undisturbed_stream(15));
}

TEST(TableOptions, TheyComeFromTheDeclarationAndAChangeMakesTheNextSaveWhole) {
  const auto disk = std::make_shared<MemoryFiles>();
  const auto job = [&](std::int64_t min_count, std::optional<std::int64_t> lifetime, DType storage,
                       const std::function<void(Worker&, const Table&)>& body) {
    Cluster cluster(2, {.files = disk});
    TableOptions options = counter();
    options.min_count = min_count;
    options.evict_after_steps = lifetime;
    options.storage = storage;
    const Table table = cluster.worker().table(options);
    if (cluster.worker().find_checkpoint("/c")) cluster.worker().load("/c");
    body(cluster.worker(), table);
    cluster.worker().save("/c", {.incremental = true});
  };
  job(1, {}, DType::float32, [](Worker& worker, const Table& table) {
    table.assign(Ids{1, 2}, Floats{1.001F, 5});
    for (int step = 0; step < 4; ++step) worker.step();
  });
  job(3, 2, DType::bfloat16, [](Worker& worker, const Table& table) {
    push_ones(worker, table, {2, 3});
    EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(1, 4, 0));
    worker.save("/c", {.incremental = true});
    push_ones(worker, table, {2});
  });
  // Row 1 stays evicted, though the first two checkpoints have it. Id 3 has its count.
  job(2, 100, DType::float32, [](Worker& worker, const Table& table) {
    push_ones(worker, table, {3, 4});
    EXPECT_THAT(rows(table, {1, 2, 3, 4}), ElementsAre(0, 3, -1, 0));
  });
  job(2, 100, DType::float32, [](Worker& /*worker*/, const Table& table) {
    EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(0, 3, -1));
  });
  job(1, 1, DType::float32, [](Worker& /*worker*/, const Table& table) {
    EXPECT_THAT(rows(table, {2, 3}), ElementsAre(0, -1));
  });
}

TEST(TableOptions, ATableThatOnlyTheCheckpointHasKeepsThem) {
  const auto disk = std::make_shared<MemoryFiles>();
  TableOptions options = counter();
  options.wire = DType::float16;
  options.min_count = 2;
  Cluster first(1, {.files = disk});
  push_ones(first.worker(), first.worker().table(options), {6});
  first.worker().save("/c");
  Cluster second(2, {.files = disk});
  second.worker().load("/c");
  const Table table = second.worker().table(options);
  push_ones(second.worker(), table, {6, 7});
  EXPECT_THAT(rows(table, {6, 7}), ElementsAre(-1, 0));
}

TEST(TableOptions, InfoAndExportLeaveOutWhatWasEvicted) {
  const Scratch folder;
  Worker worker = local();
  TableOptions options = counter();
  options.min_count = 2;
  options.evict_after_steps = 2;
  const Table table = worker.table(options);
  for (const Ids& ids : {Ids{1, 2}, Ids{1, 2}, Ids{2}, Ids{3}}) {
    push_ones(worker, table, ids);
    worker.save(folder.path(), {.incremental = true});
  }
  EXPECT_THAT(run_process({GRADSUM_CHECKPOINT_PROGRAM, "info", folder.path()}).out,
              HasSubstr("min_count=2, evict_after_steps=2): 1 row(s), 1 waiting id(s)"));
  EXPECT_EQ(
      run_process({GRADSUM_CHECKPOINT_PROGRAM, "export", folder.path(), "-o", folder / "t"}).status,
      0);
  // The id 2 and the value -2.
  EXPECT_THAT(
      read_file(folder / "t"),
      AllOf(HasSubstr("[1,1]"), testing::EndsWith(std::string("\2\0\0\0\0\0\0\0\0\0\0\xc0", 12))));
}

TEST(TableOptions, AReplicaCountsAllThatItWasSentAsChanged) {
  const ps::ShardOptions options = {.files = std::make_shared<MemoryFiles>()};
  ps::Catalog source(options);
  ps::Catalog target(options);
  TableOptions table = counter();
  table.min_count = 2;
  for (ps::Catalog* catalog : {&source, &target}) catalog->declare({0, table});
  const ps::Step step = {
      .updates = {{.pushed = true, .ids = ps::Array(Ids{4}), .gradients = ps::Array(Floats{1})}}};
  source.apply(std::array{&step}, 1, 1);
  for (ps::Catalog* catalog : {&source, &target}) {
    catalog->assign({0, ps::Array(Ids{1}), ps::Array(Floats{1})});
    catalog->mark_saved(0);
  }
  ps::CatchUp catch_up;
  while (const auto slice = catch_up.next(source, 1)) take_slice(target, *slice);
  options.files->make_folder("/c");
  ps::Saver(options, target, {.folder = "/c", .plan = {.link = 1}}, "/c", {}).advance(SIZE_MAX);
  const ps::TensorReader file(*options.files, "/c/shard-0.safetensors");
  EXPECT_EQ(file.length("t.ids"), 1U);
  EXPECT_EQ(file.length("t.waiting_ids"), 1U);
}

TEST(MemoryLimit, AReservedPushPastItIsRefusedAndTheJobGoesOn) {
  Cluster cluster(2, {.memory_bytes_max = 10'000, .reserves = true});
  Worker& worker = cluster.worker();
  const Table table = worker.table(counter());
  Ids ids(5000);
  std::iota(ids.begin(), ids.end(), 0);
  table.push(Ids{1}, Floats{1});
  EXPECT_THAT(error_of([&] { table.push(ids, Floats(ids.size(), 1)); }),
              AllOf(HasSubstr("table \"t\""), HasSubstr("memory limit is 10000")));
  push_ones(worker, table, {1, 2});
  EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(-2, -1, 0));
}

// Every release must open it. It is Stream, saved by two shards after 6 steps and, as an increment,
// after 10. Its products are exact on any processor, so it also pins the stochastic rounding.
TEST(Fixture, TableOptionsOpenAndTrainOn) {
  Worker worker = local();
  const Stream stream(worker);
  EXPECT_EQ(worker.load(GRADSUM_FIXTURES "/table-options").step, 10);
  stream.train(2);
  EXPECT_EQ(stream.values(), undisturbed_stream(12));
}

}  // namespace
}  // namespace gradsum::test
