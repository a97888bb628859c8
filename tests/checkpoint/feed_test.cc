#include <numeric>
#include <random>

#include "ps/src/checkpoint/erasure.h"
#include "ps/src/reading/follower.h"
#include "tests/checkpoint/memory_files.h"
#include "tests/checkpoint/support.h"

// Frequent increments, and a mirror that follows them.

namespace gradsum::test {
namespace {

using testing::HasSubstr;

/// What a reader gets from `mirror`.
Floats served(ps::Mirror& mirror, const std::string& name, const Ids& ids) {
  ps::Finding finding;
  const auto reader =
      std::make_shared<ps::Respond>([&](ps::Finding got) { finding = std::move(got); });
  mirror.ask(reader, {.shard = 0, .reads = {{name, ps::Array(ids)}}});
  const std::span<const float> values = finding.slices.at(0).block.rows.span();
  return {values.begin(), values.end()};
}

/// A job that changes a few of 3,000 rows in each step.
struct Feeder {
  Feeder(const std::shared_ptr<ps::FileSystem>& files, unsigned seed, int shards)
      : random(seed), cluster(shards, {.files = files}), table(worker.table(options_for(seed))) {
    std::iota(all.begin(), all.end(), 0);
  }
  static TableOptions options_for(unsigned seed) {
    TableOptions options = {.name = "t", .dim = 8, .optimizer = Adagrad{}, .init = Normal{}};
    if (seed % 2 == 1) options.evict_after_steps = 100;
    if (seed % 3 == 1) options.min_count = 2;
    if (seed % 4 == 2) options.storage = DType::bfloat16;
    return options;
  }
  void step(std::size_t count) {
    Ids ids(count);
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % (1 + random() % 3000));
    table.push(ids, Floats(8 * count, 1));
    bias.push({1, 2});
    worker.step();
  }

  std::mt19937 random;
  Ids all = Ids(3000);
  Cluster cluster;
  Worker& worker = cluster.worker();
  Table table;
  Parameter bias = worker.parameter({.name = "bias", .shape = {2}, .replicated = true});
};

TEST(Feed, EveryIncrementLoadsAndIsServedAndTheChainStaysShort) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    const auto disk = std::make_shared<MemoryFiles>();
    ps::Mirror mirror({.files = disk});
    auto job = std::make_unique<Feeder>(disk, seed, 2);
    job->step(30'000);
    std::uint64_t full_bytes = 0;
    std::uint64_t read_bytes = 0;
    for (int save = 0; save < 120; ++save) {
      job->step(6);
      const Floats expected = rows(job->table, job->all);
      const Floats bias = job->bias.pull().to_vector<float>();
      const Saving saving = job->worker.save_async("/c", {.incremental = true});
      job->step(6);
      saving.get();
      const std::string path = job->worker.find_checkpoint("/c").value().path;
      const ps::Manifest manifest = ps::read_manifest(*disk, path);
      ASSERT_EQ(manifest.files.front().checkpoint, 1U);
      ASSERT_LE(manifest.links().size(), 17U);
      ASSERT_LE(disk->list("/c").size(), 19U);
      // It misses some saves.
      if (save == 0 || job->random() % 3 > 0) {
        (save == 0 ? full_bytes : read_bytes) += mirror.move_to(path, manifest);
        ASSERT_EQ(served(mirror, "t", job->all), expected) << save;
        ASSERT_EQ(served(mirror, "bias", {}), bias);
      }
      if (save % 25 != 24) continue;
      job = std::make_unique<Feeder>(disk, seed + 12 * save, 1 + save % 3);
      job->worker.load("/c");
      ASSERT_EQ(rows(job->table, job->all), expected) << save;
    }
    EXPECT_LT(read_bytes, 6 * full_bytes);
  }
}

TEST(Feed, AllRowsAreWrittenOnceTheIncrementsAreAsLarge) {
  const auto disk = std::make_shared<MemoryFiles>();
  Feeder job(disk, 0, 1);
  for (int save = 0; save < 18; ++save) {
    job.step(3000);
    job.worker.save("/c", {.incremental = true});
  }
  EXPECT_EQ(ps::read_manifest(*disk, "/c/checkpoint-000018").links().size(), 1U);
}

TEST(Feed, AMirrorDropsTheRowsOfAFutureThatWasRolledBack) {
  const auto disk = std::make_shared<MemoryFiles>();
  ps::Mirror mirror({.files = disk});
  Feeder job(disk, 0, 1);
  const auto save = [&] {
    job.step(20);
    job.worker.save("/c", {.incremental = true, .keep = 9});
    return job.worker.find_checkpoint("/c").value().path;
  };
  save();
  const std::string future = save();
  mirror.move_to(future, ps::read_manifest(*disk, future));
  disk->rename(future, "/gone");
  disk->make_folder("/c/checkpoint-000002.partial/in the way");
  job.worker.load("/c");
  const std::string path = save();
  ASSERT_EQ(ps::read_manifest(*disk, path).links().size(), 2U);
  mirror.move_to(path, ps::read_manifest(*disk, path));
  EXPECT_EQ(served(mirror, "t", job.all), rows(job.table, job.all));
}

TEST(Feed, AMirrorThatLagsDropsWhatIsErasedFromAMergedIncrement) {
  const auto disk = std::make_shared<MemoryFiles>();
  ps::Mirror mirror({.files = disk});
  Feeder job(disk, 0, 1);
  job.step(30'000);
  for (int save = 1; save <= 18; ++save) {
    if (save == 17) job.table.assign({5000}, Floats(8, 1));
    job.worker.save("/c", {.incremental = true});
    if (save == 17)
      mirror.move_to("/c/checkpoint-000017", ps::read_manifest(*disk, "/c/checkpoint-000017"));
  }
  ps::erase_saved(*disk, "/c", "t", Ids{5000});
  mirror.move_to("/c/checkpoint-000018", ps::read_manifest(*disk, "/c/checkpoint-000018"));
  job.table.erase({5000});
  EXPECT_EQ(served(mirror, "t", {5000}), rows(job.table, {5000}));
}

TEST(Feed, AFollowerKeepsTheLastGoodCheckpointAndSaysWhy) {
  namespace fs = std::filesystem;
  const Scratch folder;
  const auto disk = ps::real_files();
  ps::Mirror mirror({.files = disk});
  std::string log;
  ps::Follower follower(*disk, folder / "c", mirror, [&](const std::string& line) { log = line; });
  // Each look is an hour after the last.
  ps::Clock::time_point time;
  const auto look = [&] {
    time += std::chrono::hours(1);
    follower.look([&] { return time; });
    return mirror.manifest() != nullptr ? mirror.manifest()->step : 0;
  };
  EXPECT_EQ(look(), 0U);
  EXPECT_THAT(log, HasSubstr("no checkpoint"));
  Feeder job(disk, 0, 2);
  std::vector<Floats> history(1);
  const auto save = [&] {
    job.step(100);
    job.worker.save(folder / "c", {.incremental = true, .keep = 9});
    history.push_back(rows(job.table, job.all));
  };
  save();
  EXPECT_EQ(look(), 1U);
  save();
  save();
  const std::string third = folder / "c/checkpoint-000003/shard-1.safetensors";
  fs::copy_file(third, folder / "copy");
  fs::resize_file(third, 100);
  EXPECT_EQ(look(), 2U);
  EXPECT_THAT(log, testing::AllOf(HasSubstr("still serving step 2"), HasSubstr("cut short")));
  EXPECT_EQ(served(mirror, "t", job.all), history[2]);
  fs::rename(folder / "copy", third);
  EXPECT_EQ(look(), 3U);
  fs::remove_all(folder / "c/checkpoint-000003");
  fs::resize_file(folder / "c/checkpoint-000001/shard-0.safetensors", 0);
  EXPECT_EQ(look(), 3U);
  EXPECT_THAT(log, HasSubstr("has gone"));
  fs::remove_all(folder / "c");
  EXPECT_EQ(look(), 3U);
  EXPECT_EQ(served(mirror, "t", job.all), history[3]);
  save();
  EXPECT_EQ(look(), 4U);
  EXPECT_EQ(served(mirror, "t", job.all), history[4]);
}

}  // namespace
}  // namespace gradsum::test
