#include <fstream>

#include "ps/src/checkpoint/file_system.h"
#include "tests/checkpoint/support.h"
#include "tests/support/process.h"

namespace gradsum::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

Outcome tool(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), GRADSUM_CHECKPOINT_PROGRAM);
  return run_process(arguments);
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// An increment on a whole checkpoint, from two shards, and a job that has gone further.
class Files : public testing::Test {
 protected:
  Files() {
    for (int save = 0; save < 2; ++save) {
      model.train(2);
      cluster.worker().save(folder.path(), {.incremental = true});
    }
    model.train(1);
  }

  /// Each file in turn is damaged. A load and the tool must name it and the cause.
  void expect_refusal(const std::function<void(std::string&)>& damage, const char* of_shard,
                      const char* of_manifest) {
    const Floats before = model.values();
    for (const std::string name :
         {"checkpoint-000002/manifest.json", "checkpoint-000002/shard-0.safetensors",
          "checkpoint-000001/shard-1.safetensors"}) {
      const std::string whole = read_file(folder / name);
      std::string damaged = whole;
      damage(damaged);
      fs::remove(folder / name);
      if (!damaged.empty()) std::ofstream(folder / name) << damaged;
      const auto names_it =
          AllOf(HasSubstr(name), HasSubstr(name.ends_with("json") ? of_manifest : of_shard));
      EXPECT_THAT(error_of([&] { cluster.worker().load(folder.path()); }), names_it);
      EXPECT_EQ(model.values(), before);
      const Outcome verified = tool({"verify", folder.path()});
      EXPECT_EQ(verified.status, 1);
      EXPECT_THAT(verified.err, names_it);
      std::ofstream(folder / name) << whole;
    }
    EXPECT_EQ(cluster.worker().load(folder.path()).step, 4);
  }

  Scratch folder;
  Cluster cluster{2, {.files = ps::real_files()}};
  Model model{cluster.worker()};
};

TEST_F(Files, AMissingFileIsRefusedByName) {
  expect_refusal([](std::string& bytes) { bytes.clear(); }, "No such file", "No such file");
}

TEST_F(Files, AShortFileIsRefusedByName) {
  expect_refusal([](std::string& bytes) { bytes.resize(bytes.size() - 2); }, "cut short",
                 "unexpected end");
}

TEST_F(Files, ALongFileIsRefusedByName) {
  expect_refusal([](std::string& bytes) { bytes += ' '; }, "too long", "checksum");
}

TEST_F(Files, AnAlteredFileIsRefusedByName) {
  expect_refusal([](std::string& bytes) { bytes[bytes.rfind('3')] = '4'; }, "checksum", "checksum");
}

TEST_F(Files, ALaterFormatIsRefusedAsSuch) {
  std::string text = read_file(folder / "checkpoint-000002/manifest.json");
  text.replace(text.find("\"version\": 2"), 12, "\"version\": 3");
  std::ofstream(folder / "checkpoint-000002/manifest.json") << text;
  EXPECT_THAT(error_of([&] { cluster.worker().load(folder.path()); }),
              HasSubstr("format version 3"));
}

TEST_F(Files, AWholeCheckpointCanBeMovedAndUsersFilesAreNotPruned) {
  std::ofstream(folder / "checkpoint-000002/notes.txt") << "mine";
  fs::copy(folder / "checkpoint-000001", folder / "best");
  cluster.worker().save(folder.path(), {.keep = 1});
  EXPECT_EQ(read_file(folder / "checkpoint-000002.partial/notes.txt"), "mine");
  EXPECT_EQ(cluster.worker().load(folder / "best").step, 2);
}

TEST_F(Files, PruningALinkLeavesWhatItLeadsTo) {
  fs::rename(folder / "checkpoint-000001", folder / "archive");
  fs::create_directory_symlink(folder / "archive", folder / "checkpoint-000001");
  Cluster confined(1, {.files = ps::real_files(folder.path())});
  confined.worker().save(folder.path(), {.keep = 1});
  EXPECT_FALSE(fs::exists(folder / "checkpoint-000001.partial"));
  EXPECT_EQ(cluster.worker().load(folder / "archive").step, 2);
}

TEST_F(Files, TwoJobsDoNotSaveToOneFolderAtOnce) {
  ps::Shard other({.files = ps::real_files()});
  ps::Shard::Outbox outbox;
  other.handle({.body = ps::CheckpointRequest(ps::OpenSave{folder.path()})}, outbox);
  EXPECT_THAT(error_of([&] { cluster.worker().save(folder.path()); }), HasSubstr("another job"));
  other.handle({.body = ps::CheckpointRequest(
                    ps::AbandonSave{std::get<ps::SaveOpened>(outbox[0].body).plan.id})},
               outbox);
  cluster.worker().save(folder.path());
}

TEST_F(Files, InfoGivesTheStepAndTheTables) {
  EXPECT_THAT(tool({"info", folder.path()}).out,
              AllOf(HasSubstr("step 4"), HasSubstr("table \"table 5\" (dim=3"),
                    HasSubstr("lr=0.03"), HasSubstr("an increment")));
  EXPECT_EQ(tool({"verify", folder.path()}).status, 0);
  EXPECT_THAT(tool({"info", folder / "none"}).err, HasSubstr("no checkpoint"));
}

TEST_F(Files, ExportGivesTheLatestRowsByAscendingId) {
  Worker& worker = cluster.worker();
  const Table table = worker.table(counter());
  for (const Ids& ids : {Ids{9, -4, 2}, Ids{2, 1LL << 60, 0}}) {
    table.push(ids, {1, 2, 3});
    worker.step();
    worker.save(folder.path(), {.incremental = true});
  }
  const std::string out = folder / "out.safetensors";
  const auto exported = [&](const char* name) {
    EXPECT_EQ(tool({"export", folder.path(), "--table", name, "-o", out}).status, 0);
    return read_file(out);
  };
  EXPECT_THAT(tool({"info", folder.path()}).out, HasSubstr("5 row(s), 2 update(s)"));
  EXPECT_THAT(exported("t"),
              AllOf(HasSubstr(R"("rows":{"data_offsets":[40,60],"dtype":"F32","shape":[5,1]})"),
                    testing::EndsWith(bytes_of(Ids{-4, 0, 2, 9, 1LL << 60}) +
                                      bytes_of(Floats{-2, -3, -4, -1, -2}))));
  const Floats all = model.values();
  EXPECT_THAT(exported("split"),
              AllOf(HasSubstr("[3,1500]"),
                    testing::EndsWith(bytes_of(Floats(all.end() - 4505, all.end() - 5)))));
  EXPECT_THAT(tool({"export", folder.path(), "-o", out}).err, HasSubstr("parameter \"split\""));
  EXPECT_THAT(tool({"export", folder.path(), "--table", "t", "-o",
                    folder / "checkpoint-000001/shard-0.safetensors"})
                  .err,
              HasSubstr("own file"));
}

TEST_F(Files, AnExportKeepsThePermissionsOfTheFileThatItReplaces) {
  const std::string out = folder / "out.safetensors";
  for (const fs::perms mode : {fs::perms(0600), fs::perms(0664)}) {
    std::ofstream(out) << "old";
    fs::permissions(out, mode);
    EXPECT_EQ(tool({"export", folder.path(), "--table", "split", "-o", out}).status, 0);
    EXPECT_GT(fs::file_size(out), 4500 * 4);
    EXPECT_EQ(fs::status(out).permissions(), mode);
  }
}

TEST(RealFiles, NoPathLeadsOutOfTheRoot) {
  const Scratch outside;
  const std::shared_ptr<ps::FileSystem> files = ps::real_files(outside / "root");
  fs::create_directory_symlink(outside.path(), outside / "root/link");
  for (const std::string& path : {std::string("../x"), std::string("link/x"), outside / "x",
                                  std::string("none/../link/x"), outside / "root2/x"}) {
    EXPECT_THAT(error_of([&] { files->create(path); }), HasSubstr("outside")) << path;
  }
  files->create(outside / "root/x");
  EXPECT_TRUE(files->exists("./x"));
}

// Every release must open it. It is Model, saved after 2 steps and, as an increment, after 3.
TEST(Fixture, Version1OpensAndTrainsOn) {
  Worker worker = local();
  const Model model(worker);
  const Checkpoint checkpoint = worker.load(GRADSUM_FIXTURES "/version1");
  EXPECT_EQ(checkpoint.step, 3);
  EXPECT_EQ(checkpoint.metadata, "a fixture");
  model.train(2);
  Worker fresh = local();
  const Model expected(fresh);
  expected.train(5);
  // Not bit for bit: another kind of processor may round differently.
  EXPECT_THAT(model.values(), testing::Pointwise(testing::FloatNear(1e-5), expected.values()));
}

// Every release must open it too. It has a full checkpoint, an increment by a job that resumed that
// run, and the final checkpoint of that job, a step later.
TEST(Fixture, Version2OpensWithWhatItLacks) {
  Worker worker = local();
  const Table table = worker.table(counter());
  EXPECT_EQ(worker.load(GRADSUM_FIXTURES "/version2").metadata, "a fixture");
  EXPECT_EQ(rows(table, {1, 2, 3}), (Floats{-2, -2, -1}));
  EXPECT_EQ(worker.load(GRADSUM_FIXTURES "/version2/checkpoint-000003").lacks, "the metadata");
  EXPECT_EQ(rows(table, {1, 2, 3}), (Floats{-3, -2, -1}));
}

}  // namespace
}  // namespace gradsum::test
