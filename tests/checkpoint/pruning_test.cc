// Which checkpoints a save may remove, and what it must be sure of first.

#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

namespace gradsum::test {
namespace {

using testing::HasSubstr;

class Pruning : public testing::Test {
 protected:
  /// A job that counts its steps in one row.
  struct Run {
    explicit Run(const std::shared_ptr<MemoryFiles>& disk) : cluster(2, {.files = disk}) {}

    void save(const SaveOptions& options = {}) {
      table.push({1}, {-1});
      cluster.worker().step();
      cluster.worker().save("/c", options);
    }

    Cluster cluster;
    Table table = cluster.worker().table(counter());
  };

  /// The last digit of each checkpoint's number.
  std::string left() const {
    std::string numbers;
    for (const std::string& name : disk->list("/c")) numbers += name.back();
    return numbers;
  }

  std::shared_ptr<MemoryFiles> disk = std::make_shared<MemoryFiles>();
};

TEST_F(Pruning, RivalJobsKeepEachOthersCheckpointsAndLoadTheirOwn) {
  Run first(disk);
  Run second(disk);
  for (int i = 0; i < 3; ++i) first.save();
  for (int i = 0; i < 2; ++i) second.save({.keep = 1});
  EXPECT_EQ(left(), "235");
  EXPECT_EQ(first.cluster.worker().load("/c").step, 3);
  EXPECT_EQ(Run(disk).cluster.worker().load("/c").step, 2);
}

TEST_F(Pruning, AJobReplacesAllRunsThatItHasResumedButNotWhatCameAfterItsStart) {
  for (int generation = 0; generation < 3; ++generation) {
    Run run(disk);
    if (generation > 0) run.cluster.worker().load("/c");
    run.save({.keep = 3});
  }
  Run fourth(disk);
  fourth.cluster.worker().load("/c");
  fourth.save({.keep = 1});
  EXPECT_EQ(left(), "4");

  fourth.save();
  Run rollback(disk);
  rollback.cluster.worker().load("/c/checkpoint-000004");
  rollback.save({.keep = 1});
  EXPECT_EQ(left(), "56");
}

TEST_F(Pruning, OnlyTheLastLoadSaysWhatAJobHasResumed) {
  Run other(disk);
  for (int i = 0; i < 3; ++i) other.save({.keep = 3});
  Run looker(disk);
  looker.save();
  looker.cluster.worker().load("/c/checkpoint-000003");
  looker.cluster.worker().load("/c");
  looker.save({.keep = 1});
  EXPECT_EQ(left(), "1235");

  Run rollback(disk);
  rollback.cluster.worker().load("/c/checkpoint-000003");
  rollback.cluster.worker().load("/c/checkpoint-000001");
  rollback.save({.keep = 1});
  EXPECT_EQ(left(), "2356");
}

TEST_F(Pruning, TwoJobsThatResumeOneRunDoNotReplaceEachOther) {
  Run(disk).save();
  Run first(disk);
  Run second(disk);
  first.cluster.worker().load("/c");
  second.cluster.worker().load("/c");
  first.save({.incremental = true});
  second.save({.keep = 1});
  second.save({.keep = 1});
  EXPECT_EQ(left(), "124");
  EXPECT_EQ(Run(disk).cluster.worker().load("/c/checkpoint-000002").step, 2);
}

TEST_F(Pruning, NothingGoesInFavourOfAnIncrementWhoseBaseHasRotted) {
  Run run(disk);
  run.save();
  run.save();
  const std::string path = "/c/checkpoint-000002/shard-0.safetensors";
  std::string bytes = ps::read_text(*disk, path);
  bytes.back() ^= 1;
  ps::write_text(*disk, path, bytes);
  testing::internal::CaptureStderr();
  run.save({.incremental = true});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("writing all rows"));
  Run reader(disk);
  reader.cluster.worker().load("/c");
  EXPECT_THAT(rows(reader.table, {1}), testing::ElementsAre(3));
}

TEST_F(Pruning, VerifyRefusesWhatALoadWouldNotRestoreInFull) {
  Run run(disk);
  run.cluster.worker().parameter({.name = "p", .shape = {9000}});
  run.save();
  const std::string path = "/c/checkpoint-000001";
  const ps::Manifest whole = ps::read_manifest(*disk, path);
  const std::vector<std::pair<std::function<void(ps::Manifest&)>, const char*>> cases = {
      {[](ps::Manifest& manifest) { manifest.files.pop_back(); }, "every shard"},
      {[](ps::Manifest& manifest) { ++manifest.variables[0].stored_rows; }, "a part of table"},
      {[](ps::Manifest& manifest) {
         std::get<TableOptions>(manifest.variables[0].declaration).rows = 1;
       },
       "has the id 1"},
      {[](ps::Manifest& manifest) {
         manifest.variables.push_back({ParameterOptions{.name = "q", .shape = {1}}});
       },
       "a part of parameter \"q\""}};
  for (const auto& [alter, cause] : cases) {
    ps::Manifest manifest = whole;
    alter(manifest);
    ps::write_text(*disk, path + "/manifest.json", to_json(manifest));
    EXPECT_THAT(error_of([&] { ps::verify(*disk, path, manifest); }), HasSubstr(cause));
    Cluster reader(3, {.files = disk});
    EXPECT_THAT(error_of([&] { reader.worker().load("/c"); }), HasSubstr(cause));
    EXPECT_THAT(reader.worker().counters().tables, testing::IsEmpty());
  }
}

TEST(Version1, AJobThatResumesItsFolderReplacesItsCheckpoints) {
  const Scratch folder;
  std::filesystem::copy(GRADSUM_FIXTURES "/version1", folder.path(),
                        std::filesystem::copy_options::recursive);
  local().save(folder.path(), {.keep = 1});
  EXPECT_THAT(ps::Folder(*ps::real_files(), folder.path()).numbers(),
              testing::ElementsAre(1, 2, 3));
  std::filesystem::remove_all(folder / "checkpoint-000003");
  Worker worker = local();
  EXPECT_EQ(worker.load(folder.path()).step, 3);
  worker.save(folder.path(), {.incremental = true, .keep = 1});
  EXPECT_EQ(local().load(folder.path()).step, 3);
  worker.save(folder.path(), {.keep = 1});
  EXPECT_THAT(ps::Folder(*ps::real_files(), folder.path()).numbers(), testing::ElementsAre(4));
}

// A job has saved at step 1, and its server was stopped at step 2.
TEST(Version1, WhatAServerSavedWithoutTheReplicatedParametersHidesNothing) {
  Worker worker = local();
  EXPECT_EQ(worker.load(GRADSUM_FIXTURES "/version1-stopped").step, 1);
  const Parameter replica = worker.parameter({.name = "p", .shape = {1}, .replicated = true});
  EXPECT_THAT(replica.pull().to_vector<float>(), testing::ElementsAre(-1));
  EXPECT_EQ(local().load(GRADSUM_FIXTURES "/version1-stopped/checkpoint-000002").step, 2);
}

}  // namespace
}  // namespace gradsum::test
