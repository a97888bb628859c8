// Erasure, in a job and in a folder, compaction, and loads with other optimizers.

#include <fstream>

#include "ps/src/checkpoint/compaction.h"
#include "ps/src/checkpoint/erasure.h"
#include "ps/src/checkpoint/folder.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/random_folder.h"
#include "tests/support/process.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;
using Disk = std::shared_ptr<MemoryFiles>;

const Ids doomed = {0, 3, 7, 20, 33, 59};

/// All that a checkpoint holds, as it shows in a job that loads it, erases, and trains on.
Floats future_of(const RandomFolder& made, const Disk& disk, const std::string& path,
                 const Ids& erased = {}) {
  Cluster cluster(2, {.files = disk});
  Worker& worker = cluster.worker();
  worker.load(path);
  const Table table = worker.table(made.options);
  table.erase(erased);
  Floats seen = rows(table, RandomFolder::all_ids());
  made.train(worker, 1, 3);
  for (const Tensor& more :
       {table.pull(RandomFolder::all_ids()), RandomFolder::parameter(worker).pull(),
        worker.table({.name = "t.rows", .dim = 3, .optimizer = Adagrad{}}).pull(doomed)})
    std::ranges::copy(more.to_vector<float>(), std::back_inserter(seen));
  return seen;
}

void expect_right_totals(const Disk& disk, const std::string& path) {
  Cluster cluster(1, {.files = disk});
  cluster.worker().load(path);
  const PartCounters counted = cluster.worker().counters().shards[0].tables[0];
  const ps::SavedVariable listed = ps::read_manifest(*disk, path).variables[0];
  EXPECT_EQ(listed.stored_rows, counted.rows);
  EXPECT_EQ(listed.waiting_ids, counted.waiting_ids);
}

TEST(Erase, AnErasedIdIsAsIfItWasNeverPushedAlsoAfterAnIncrementalSave) {
  const auto disk = std::make_shared<MemoryFiles>();
  Cluster cluster(3, {.files = disk});
  Worker& worker = cluster.worker();
  const Table table = worker.table({.name = "t",
                                    .dim = 1,
                                    .rows = 9,
                                    .optimizer = Adagrad{.lr = 1, .eps = 0},
                                    .init = Constant{7},
                                    .min_count = 2});
  table.push({1, 1, 2, 2, 3, 4}, {1, 2, 1, 2, 1, 1});
  worker.step();
  worker.save("/c");
  const Lookup ahead = table.prefetch({1, 2});
  EXPECT_THAT(error_of([&] { table.erase({2, 9}); }), HasSubstr("got id 9"));
  table.erase({1, 3, 1, 8});
  EXPECT_EQ(table.pull(ahead).to_vector<float>(), (Floats{7, 6}));
  worker.save("/c", {.incremental = true});
  for (const bool loads : {false, true}) {
    if (loads) worker.load("/c");
    EXPECT_EQ(scanned(table.scan()), (RowsById{{2, {6}}}));
    table.push({1, 1, 2, 3, 4}, {2, 2, 4, 1, 1});
    worker.step();
    EXPECT_THAT(rows(table, {1, 2, 3, 4}), testing::ElementsAre(6, testing::FloatEq(5.2F), 7, 6));
  }
}

TEST(Erase, APushOfRowsThatWerePulledBeforeDoesNotReachTheRowInTheirPlace) {
  Cluster cluster(1, {});
  const Table table = cluster.worker().table(counter());
  table.assign({1, 2}, {10, 20});
  const Lookup lookup = table.lookup({1, 2});
  table.pull(lookup);
  table.erase({1});
  table.assign({3}, {30});
  table.push(lookup, {1, 1});
  cluster.worker().step();
  EXPECT_EQ(scanned(table.scan({.batch_rows = 2})), (RowsById{{1, {-1}}, {2, {19}}, {3, {30}}}));
}

TEST(Erase, AnArrayTableThatShrinksAndGrowsAgainHasOnlyItsOwnIds) {
  Worker worker = local();
  const Table table = worker.table({.name = "t", .dim = 1, .rows = 100});
  Ids ids(20);
  std::iota(ids.begin(), ids.end(), 50);
  table.assign(ids, Floats(20, 1));
  table.erase(ids);
  table.assign(std::span(ids).first(10), Floats(10, 1));
  std::iota(ids.begin(), ids.end(), 0);
  EXPECT_THAT(rows(table, ids), testing::Each(0));
}

TEST(Editing, ErasingOrCompactingRandomFoldersChangesNothingElse) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    const auto before = std::make_shared<MemoryFiles>();
    const RandomFolder made(seed, before, "/c");
    const Disk after = before->after_crash(MemoryFiles::Loss::nothing);
    if (seed % 2 == 0) ps::erase_saved(*after, "/c", "t", doomed);
    EXPECT_EQ(ps::compact_saved(*after, "/c").folded, 3);
    if (seed % 2 == 1) ps::erase_saved(*after, "/c", "t", doomed);
    EXPECT_EQ(ps::erase_saved(*after, "/c", "t", doomed).files, 0);
    for (const RandomFolder::Saved& saved : made.saved) {
      EXPECT_EQ(future_of(made, after, saved.path), future_of(made, before, saved.path, doomed));
      expect_right_totals(after, saved.path);
    }
    after->rename(made.saved.back().path, "/alone");
    EXPECT_EQ(future_of(made, after, "/alone"), future_of(made, before, "/c", doomed));
  }
}

std::size_t count_files(const Disk& disk) {
  std::size_t count = 0;
  for (const std::string& name : disk->list("/c")) count += disk->list("/c/" + name).size();
  return count;
}

TEST(Editing, AfterACrashOrAFailureAtAnyPointEveryCheckpointLoadsAndASecondRunFinishes) {
  using Loss = MemoryFiles::Loss;
  const auto first = std::make_shared<MemoryFiles>();
  const RandomFolder made(3, first, "/c");
  std::vector<std::array<Floats, 2>> allowed;
  allowed.reserve(made.saved.size());
  for (const RandomFolder::Saved& saved : made.saved)
    allowed.push_back(
        {future_of(made, first, saved.path), future_of(made, first, saved.path, doomed)});
  const auto edit = [](const Disk& disk) {
    ps::erase_saved(*disk, "/c", "t", doomed);
    ps::compact_saved(*disk, "/c");
  };
  const auto check = [&](const Disk& disk) {
    for (std::size_t i = 0; i < allowed.size(); ++i)
      ASSERT_THAT(allowed[i], testing::Contains(future_of(made, disk, made.saved[i].path)));
    edit(disk);
    const Disk synced = disk->after_crash(Loss::unsynced_bytes_and_names);
    for (std::size_t i = 0; i < allowed.size(); ++i)
      ASSERT_EQ(future_of(made, synced, made.saved[i].path), allowed[i][1]);
    ASSERT_EQ(count_files(synced), count_files(first));
  };
  const Disk crashing = first->after_crash(Loss::nothing);
  std::size_t actions = 0;
  crashing->before = [&](const std::string& action) {
    if (action == "write") return true;
    ++actions;
    for (const Loss loss : {Loss::unsynced_bytes, Loss::unsynced_bytes_and_names})
      check(crashing->after_crash(loss));
    return true;
  };
  edit(crashing);
  EXPECT_GT(actions, 30);
  for (std::size_t fault = 0; fault < 2 * actions; fault += 3) {
    const Disk failing = first->after_crash(Loss::nothing);
    failing->before = [&, seen = std::size_t{0}](const std::string& /*action*/) mutable {
      if (seen++ == fault) throw Error("no space left");
      return true;
    };
    EXPECT_THAT(error_of([&] { edit(failing); }), HasSubstr("no space left"));
    check(failing);
  }
}

Outcome edit_with_tool(const std::string& command, const Scratch& folder,
                       std::vector<std::string> options = {}) {
  options.insert(options.begin(), {GRADSUM_CHECKPOINT_PROGRAM, command, folder.path()});
  return run_process(options);
}

template <class T>
bool some_file_has(const Scratch& folder, const T& value) {
  const std::string_view bytes(reinterpret_cast<const char*>(&value), sizeof value);
  const std::filesystem::recursive_directory_iterator all(folder.path());
  return std::any_of(begin(all), end(all), [&](const std::filesystem::directory_entry& each) {
    return each.is_regular_file() && read_file(each.path()).find(bytes) != std::string::npos;
  });
}

TEST(Editing, AfterTheToolHasErasedAnIdNoFileHasItsBytesOrItsRows) {
  constexpr std::int64_t id = -0x1234'5678'9abc'def1;
  const std::array<std::array<float, 2>, 2> versions = {{{1.234F, 5.678F}, {9.876F, 5.432F}}};
  const Scratch folder;
  Worker worker = local();
  const Table table = worker.table({.name = "t", .dim = 2});
  table.assign({5}, {1, 2});
  for (const auto& row : versions) {
    table.assign({id}, row);
    worker.save(folder.path(), {.incremental = true});
  }
  std::filesystem::copy(folder / "checkpoint-000002", folder / "checkpoint-000003.partial");
  const auto traces = [&] {
    return std::array{some_file_has(folder, id), some_file_has(folder, versions[0]),
                      some_file_has(folder, versions[1])};
  };
  const auto erase = [&](const std::string& ids) {
    return edit_with_tool("erase", folder, {"--ids=" + ids});
  };
  EXPECT_THAT(erase("5,1e3").err, HasSubstr("\"1e3\""));
  EXPECT_THAT(edit_with_tool("erase", folder, {"--table=u", "--ids=5"}).err, HasSubstr("{\"t\"}"));
  std::filesystem::create_directory(folder / "checkpoint-run-0123456789abcdef.partial");
  EXPECT_THAT(erase("5").err, HasSubstr("checkpoint-run-"));
  std::filesystem::remove(folder / "checkpoint-run-0123456789abcdef.partial");
  std::filesystem::create_directory(folder / "old");
  std::filesystem::create_directory_symlink("checkpoint-000002", folder / "latest");
  std::filesystem::copy(folder / "checkpoint-000001", folder / "old/best");
  EXPECT_THAT(traces(), testing::Each(true));

  const Outcome erased = erase("6," + std::to_string(static_cast<std::uint64_t>(id)));
  EXPECT_THAT(erased.out, HasSubstr("1 of the 2 id(s) from 2 file(s) of 2 checkpoint(s)"));
  EXPECT_EQ(erased.status, 1);
  EXPECT_THAT(erased.err, HasSubstr("best"));
  EXPECT_EQ(run_process({GRADSUM_CHECKPOINT_PROGRAM, "erase", folder / "old/best", "--ids",
                         std::to_string(id)})
                .status,
            0);
  EXPECT_THAT(traces(), testing::Each(false));
  for (const std::string& path : {folder.path(), folder / "old/best"})
    EXPECT_EQ(scanned(open(path).table("t").scan()), (RowsById{{5, {1, 2}}}));
  EXPECT_THAT(
      run_process({GRADSUM_CHECKPOINT_PROGRAM, "compact", folder / "checkpoint-000001"}).err,
      HasSubstr("name that folder"));
}

TEST(Editing, DamageIsRefusedAndGetsNoNewChecksum) {
  const Scratch folder;
  const RandomFolder made(1, ps::real_files(), folder.path());
  const std::string file = folder / "checkpoint-000001/shard-0.safetensors";
  std::string bytes = read_file(file);
  bytes.back() ^= 1;
  std::ofstream(file) << bytes;
  EXPECT_THAT(edit_with_tool("erase", folder, {"--table=t", "--ids=0,1,2"}).err,
              HasSubstr("checksum"));
  EXPECT_THAT(edit_with_tool("compact", folder).err, HasSubstr("checksum"));
  EXPECT_EQ(read_file(file), bytes);
}

TEST(Editing, TheFixturesCanBeErasedFromAndCompacted) {
  for (const std::string name :
       {"version1", "version1-stopped", "version2", "table-options", "edited", "periodic"}) {
    SCOPED_TRACE(name);
    const Scratch folder;
    std::filesystem::copy(GRADSUM_FIXTURES "/" + name, folder.path(),
                          std::filesystem::copy_options::recursive);
    const Reader before = open(folder.path());
    const auto& [edited, table] = *before.tables().begin();
    const std::int64_t id = scanned(table.scan()).begin()->first;
    EXPECT_EQ(
        edit_with_tool("erase", folder, {"--table", edited, "--ids", std::to_string(id)}).status,
        0);
    EXPECT_EQ(edit_with_tool("compact", folder).status, 0);
    EXPECT_EQ(local().load(folder.path()).step, before.step());
    const Reader after = open(folder.path());
    for (const auto& [title, each] : before.tables()) {
      RowsById expected = scanned(each.scan());
      if (title == edited) expected.erase(id);
      EXPECT_EQ(scanned(after.table(title).scan()), expected);
    }
  }
}

// Every release must open it. It is the fixture of version 2 without the id 2, and compacted.
TEST(Fixture, RewrittenFilesOpen) {
  Worker worker = local();
  worker.load(GRADSUM_FIXTURES "/edited");
  EXPECT_EQ(rows(worker.table(counter()), {1, 2, 3}), (Floats{-2, 0, -1}));
}

// Every release must open it. It is periodic, and rests on an increment that has replaced others.
TEST(Fixture, MergedAndPeriodicIncrementsOpen) {
  Worker worker = local();
  EXPECT_EQ(worker.load(GRADSUM_FIXTURES "/periodic").step, 19);
  EXPECT_EQ(rows(worker.table(counter()), {0, 1, 2, 3}), (Floats{0, -7, -6, -6}));
}

TEST(FreshOptimizers, TheValuesStayAndTrainAsInNewTablesThatWereAssignedThem) {
  const auto disk = std::make_shared<MemoryFiles>();
  const Adagrad other = {.lr = 0.5, .lr_decay = 0.5, .initial_accumulator_value = 9};
  const auto declare = [](Worker& worker, const Optimizer& optimizer) {
    const auto parameter = [&](const char* name, bool replicated) {
      return worker.parameter(
          {.name = name, .shape = {1}, .optimizer = optimizer, .replicated = replicated});
    };
    return std::tuple(worker.table({.name = "t", .dim = 1, .optimizer = optimizer}),
                      parameter("split", false), parameter("copied", true));
  };
  const auto step = [](Worker& worker, const auto& model) {
    const auto& [table, split, copied] = model;
    table.push({1}, {4});
    split.push({4});
    copied.push({4});
    worker.step();
    return Floats{rows(table, {1})[0], split.pull().template to_vector<float>()[0],
                  copied.pull().template to_vector<float>()[0]};
  };
  Cluster first(2, {.files = disk});
  EXPECT_THAT(step(first.worker(), declare(first.worker(), Adam{1})),
              testing::Each(testing::FloatNear(-1, 1e-6)));
  first.worker().save("/c");

  Cluster second(3, {.files = disk});
  EXPECT_THAT(error_of([&] { second.worker().load("/c", {.fresh_optimizers = true}); }),
              HasSubstr("declare parameter \"copied\" first"));
  const auto model = declare(second.worker(), other);
  EXPECT_THAT(error_of([&] { second.worker().load("/c"); }), HasSubstr("fresh_optimizers"));
  EXPECT_EQ(second.worker().load("/c", {.fresh_optimizers = true}).step, 1);
  second.worker().save("/c", {.incremental = true});
  // 0.5 * 4 / sqrt(9 + 16), with no decay in a first update.
  const auto is_right = testing::Each(testing::FloatNear(-1.4F, 1e-6));
  EXPECT_THAT(step(second.worker(), model), is_right);
  second.worker().load("/c");
  EXPECT_THAT(step(second.worker(), model), is_right);
}

}  // namespace
}  // namespace gradsum::test
