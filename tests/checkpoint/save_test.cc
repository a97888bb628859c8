#include <malloc.h>

#include <cmath>
#include <fstream>
#include <numeric>

#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// Slices so small that every save and load takes many.
ps::ShardOptions on(const std::shared_ptr<MemoryFiles>& disk) {
  return {.files = disk, .slice_bytes = 5000};
}

Floats undisturbed(int steps) {
  Worker worker = local();
  const Model model(worker);
  model.train(steps);
  return model.values();
}

TEST(Save, TrainingGoesOnWithTheSameBitsOnAnyNumberOfShards) {
  for (const bool incremental : {false, true}) {
    const auto disk = std::make_shared<MemoryFiles>();
    int steps = 0;
    for (const int shards : {2, 3, 3, 1, 5}) {
      Cluster cluster(shards, on(disk));
      const Model model(cluster.worker(), shards != 3);
      if (steps > 0) {
        EXPECT_EQ(cluster.worker().load("/c").step, steps);
      }
      for (int save = 0; save < 2; ++save, steps += 2) {
        model.train(2);
        cluster.worker().save("/c", {.incremental = incremental});
      }
      EXPECT_EQ(cluster.worker().steps(), steps);
      EXPECT_EQ(model.values(), undisturbed(steps));
    }
  }
}

TEST(Save, ALoadUndoesLaterSteps) {
  Cluster cluster(2, on(std::make_shared<MemoryFiles>()));
  const Model model(cluster.worker());
  model.train(1);
  cluster.worker().save("/c");
  model.train(5);
  cluster.worker().load("/c");
  EXPECT_EQ(model.values(), undisturbed(1));
  model.train(2);
  EXPECT_EQ(model.values(), undisturbed(3));
}

TEST(Save, TablesMayBeDeclaredAfterTheLoadAndOthersAreKept) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster first(2, on(disk));
  Model(first.worker()).train(3);
  first.worker().save("/c");
  Cluster unaware(1, on(disk));
  unaware.worker().load("/c");
  unaware.worker().save("/d");

  Cluster last(3, on(disk));
  last.worker().load("/d");
  EXPECT_THAT(error_of([&] { last.worker().table(counter("table 0")); }),
              AllOf(HasSubstr("dim=3"), HasSubstr("dim=1")));
  const Model model(last.worker());
  model.train(2);
  EXPECT_EQ(model.values(), undisturbed(5));
}

TEST(Save, ATableThatDoesNotFitIsRefusedAndNothingChanges) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster first(1, on(disk));
  first.worker().table(counter());
  first.worker().save("/c");
  const std::vector<std::pair<TableOptions, const char*>> cases = {
      {counter("other"), "has no table \"other\""},
      {{.name = "t", .dim = 1, .rows = 9, .optimizer = Sgd{1}}, "rows=9"},
      {{.name = "t", .dim = 1, .optimizer = Adagrad{1}}, "Adagrad"},
      {{.name = "t", .dim = 1, .optimizer = Sgd{1, 0.5}}, "momentum=0.5"}};
  for (const auto& [options, cause] : cases) {
    Cluster cluster(2, on(disk));
    const Table table = cluster.worker().table(options);
    table.push({1}, {1});
    cluster.worker().step();
    EXPECT_THAT(error_of([&] { cluster.worker().load("/c"); }), HasSubstr(cause));
    EXPECT_THAT(rows(table, {1}), ElementsAre(-1));
  }
}

TEST(Save, ARateSetSinceTheLastStepIsSavedButPushesWaitForTheirStep) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster first(2, on(disk));
  const Table table = first.worker().table(counter());
  table.set_lr(0.5);
  table.push({1}, {2});
  first.worker().save("/c");
  first.worker().step();
  EXPECT_THAT(rows(table, {1}), ElementsAre(-1));

  Cluster second(1, on(disk));
  const Table loaded = second.worker().table(counter());
  loaded.set_lr(7);
  second.worker().load("/c");
  loaded.push({1}, {8});
  second.worker().step();
  EXPECT_THAT(rows(loaded, {1}), ElementsAre(-4));
}

TEST(Save, NamesMetadataAndIdsComeBackAsTheyWere) {
  const Scratch folder;
  const std::string text = std::string("../\"a\\b\"\r\n{} \xc3\xa9.rows") + '\0' + "z";
  const Ids ids = {INT64_MIN, -1, 0, (1LL << 53) + 1, INT64_MAX};
  TableOptions options = counter();
  options.name = text;
  Worker first = local();
  first.table(options).push(ids, {1, 2, 3, 4, 5});
  first.parameter({.name = "__metadata__", .shape = {}, .init = Constant{0.1}});
  first.parameter({.name = "empty", .shape = {0, 2}});
  first.step();
  EXPECT_FALSE(first.find_checkpoint(folder / "new").has_value());
  first.save(folder / "new/", {.metadata = text});
  EXPECT_EQ(first.find_checkpoint(folder / "new").value_or(Checkpoint{}).metadata, text);

  Worker second = local();
  EXPECT_EQ(second.load(folder / "new").metadata, text);
  EXPECT_THAT(rows(second.table(options), ids), ElementsAre(-1, -2, -3, -4, -5));
  EXPECT_THAT(second.parameter({.name = "__metadata__"}).pull().to_vector<float>(),
              ElementsAre(0.1F));
  EXPECT_THAT(error_of([&] { second.table(counter("\xff")); }), HasSubstr("not UTF-8"));
}

TEST(Save, BadArgumentsAreRefused) {
  const Scratch folder;
  Worker worker = local();
  const auto refusal = [&](const std::string& path, const SaveOptions& options = {}) {
    return error_of([&] { worker.save(path, options); });
  };
  std::ofstream(folder / "file") << "text";
  worker.save(folder.path());
  EXPECT_THAT(refusal(""), HasSubstr("folder name"));
  EXPECT_THAT(refusal(folder / "file"), HasSubstr("Not a directory"));
  EXPECT_THAT(refusal(folder / "checkpoint-000001"), HasSubstr("is itself a checkpoint"));
  EXPECT_THAT(refusal(folder.path(), {.keep = 0}), HasSubstr("keep"));
  EXPECT_THAT(refusal(folder.path(), {.metadata = "\xff"}), HasSubstr("not UTF-8"));
  EXPECT_THAT(refusal(folder.path(), {.metadata = std::string((16 << 20) + 1, 'x')}),
              HasSubstr("at most 16777216"));
  EXPECT_THAT(error_of([&] { worker.load(folder / "none"); }), HasSubstr("no checkpoint in"));
  Cluster diskless(1, {});
  EXPECT_THAT(error_of([&] { diskless.worker().save("/c"); }), HasSubstr("--checkpoint"));
}

TEST(Save, AnIncrementHasOnlyTheChangedRows) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster cluster(1, on(disk));
  const Table table = cluster.worker().table(counter());
  const auto bytes_after_pushing = [&](std::int64_t first, std::size_t count, const char* folder) {
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), first);
    table.push(ids, Floats(count, 1));
    cluster.worker().step();
    cluster.worker().save(folder, {.incremental = true});
    return disk->open(folder + ("/" + disk->list(folder).back()) + "/shard-0.safetensors")->size();
  };
  // An id and a row are 12 bytes, and the header is under 200.
  const auto about = [](std::size_t count) {
    return AllOf(testing::Ge(12 * count), testing::Lt(12 * count + 200));
  };
  EXPECT_THAT(bytes_after_pushing(0, 10'000, "/c"), about(10'000));
  EXPECT_THAT(bytes_after_pushing(9'950, 100, "/c"), about(100));
  EXPECT_THAT(bytes_after_pushing(0, 0, "/c"), about(0));
  // Changes are counted from the save to the other folder now.
  EXPECT_THAT(bytes_after_pushing(0, 1, "/d"), about(10'050));
  EXPECT_THAT(bytes_after_pushing(0, 1, "/c"), about(10'050));
  for (int i = 0; i < 16; ++i) EXPECT_THAT(bytes_after_pushing(0, 1, "/c"), about(1));
  // The seventeenth takes the place of all those.
  EXPECT_THAT(bytes_after_pushing(5, 1, "/c"), about(2));
  EXPECT_THAT(bytes_after_pushing(0, 1, "/c"), about(1));
}

TEST(Assign, ItOverwritesRowsKeepsTheirStateAndIsInTheNextIncrement) {
  Cluster cluster(3, on(std::make_shared<MemoryFiles>()));
  Worker& worker = cluster.worker();
  const Table table =
      worker.table({.name = "t", .dim = 1, .rows = 9, .optimizer = Adagrad{.lr = 1, .eps = 0}});
  table.push({1}, {3});
  worker.step();
  worker.save("/c");
  table.assign({1, 2, 3, 2}, {10, 0, 30, 20});
  EXPECT_THAT(error_of([&] { table.assign({3, 9}, {0, 0}); }), HasSubstr("id 9"));
  EXPECT_THAT(error_of([&] { table.assign({3, 4}, {0, NAN}); }), HasSubstr("for id 4"));
  EXPECT_THAT(error_of([&] { table.assign({3, 4}, {0}); }), HasSubstr("expected 2"));
  worker.save("/c", {.incremental = true});
  worker.load("/c");
  table.push({1, 2}, {4, 4});
  worker.step();
  EXPECT_THAT(rows(table, {1, 2, 3, 4}), ElementsAre(testing::FloatEq(9.2F), 19, 30, 0));
}

TEST(Save, OldCheckpointsGoUnlessAKeptOneRestsOnThem) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster cluster(2, on(disk));
  const Model model(cluster.worker());
  const auto after_saving = [&](const SaveOptions& options) {
    model.train(1);
    cluster.worker().save("/c", options);
    std::string numbers;
    for (const std::string& name : disk->list("/c")) numbers += name.back();
    return numbers;
  };
  EXPECT_EQ(after_saving({}), "1");
  EXPECT_EQ(after_saving({}), "12");
  EXPECT_EQ(after_saving({}), "23");
  EXPECT_EQ(after_saving({.incremental = true, .keep = 1}), "34");
  EXPECT_EQ(after_saving({.keep = 2}), "345");
  cluster.worker().load("/c/checkpoint-000004");
  EXPECT_EQ(model.values(), undisturbed(4));
  EXPECT_EQ(after_saving({.incremental = true, .keep = 1}), "6");
}

/// A field of /proc/self/status, in KiB.
long status_kib(const std::string& field) {
  const std::string status = read_file("/proc/self/status");
  return std::stol(status.substr(status.find(field) + field.size()));
}

TEST(Save, SavingAndLoadingTakeUnderATenthMoreMemory) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer's own memory would be counted";
#endif
  const Scratch folder;
  Worker worker = local({.threads = 1});
  const Table table = worker.table({.name = "t", .dim = 32, .optimizer = Adagrad{}});
  Ids ids(1000);
  for (std::int64_t first = 0; first < 400'000; first += 1000) {
    std::iota(ids.begin(), ids.end(), first);
    table.push(ids, Floats(32'000, 1));
    worker.step();
  }
  malloc_trim(0);
  // This resets the peak.
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) GTEST_SKIP();
  const long before = status_kib("VmRSS:");
  worker.save(folder.path());
  worker.load(folder.path());
  EXPECT_LT(status_kib("VmHWM:") - before, 400'000 * 264 / 1024 / 10);
}

TEST(MemoryLimit, ALoadPastItIsRefusedBeforeAnyRowIsDropped) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster large(1, on(disk));
  Ids ids(10'000);
  std::iota(ids.begin(), ids.end(), 0);
  large.worker().table(counter()).assign(ids, Floats(ids.size(), 1));
  large.worker().save("/c");
  Cluster small(2, {.files = disk, .memory_bytes_max = 100'000});
  const Table table = small.worker().table(counter());
  table.assign({1}, {7});
  EXPECT_THAT(error_of([&] { small.worker().load("/c"); }), HasSubstr("memory limit is 100000"));
  EXPECT_THAT(rows(table, {1}), ElementsAre(7));
  Cluster(8, {.files = disk, .memory_bytes_max = 100'000}).worker().load("/c");
}

TEST(MemoryLimit, ADeclarationOrPullPastItIsRefusedAndAStepFailsTheJob) {
  Cluster cluster(1, {.memory_bytes_max = 100'000, .reply_bytes_max = 4000});
  Worker& worker = cluster.worker();
  EXPECT_THAT(error_of([&] { worker.parameter({.name = "p", .shape = {25'001}}); }),
              HasSubstr("memory limit is 100000"));
  const Table table = worker.table(counter());
  Ids ids(5000);
  std::iota(ids.begin(), ids.end(), 0);
  EXPECT_THAT(error_of([&] { table.pull(ids); }), HasSubstr("4000 bytes"));
  table.push(ids, Floats(ids.size(), 1));
  EXPECT_THAT(error_of([&] { worker.step(); }), HasSubstr("table \"t\" needs"));
}

}  // namespace
}  // namespace gradsum::test
