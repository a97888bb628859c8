#include <atomic>
#include <fstream>
#include <thread>

#include "tests/checkpoint/random_folder.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Reader, ItGivesTheBitsThatTrainingGaveAtEachCheckpointOfRandomJobs) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    const Scratch folder;
    const RandomFolder made(seed, ps::real_files(), folder.path());
    EXPECT_EQ(open(folder.path()).step(), 8);
    for (const RandomFolder::Saved& saved : made.saved) {
      const Reader reader = open(saved.path);
      const TableReader& table = reader.table("t");
      EXPECT_EQ(reader.metadata(), "text");
      EXPECT_EQ(table.pull(RandomFolder::all_ids()).to_vector<float>(), saved.rows);
      EXPECT_EQ(reader.parameter("p").pull().to_vector<float>(), saved.parameter);
      EXPECT_EQ(table.stored_rows(), std::ssize(saved.stored));
      RowsById expected;
      Floats only_stored(saved.rows.size());
      for (const std::int64_t id : saved.stored) {
        expected[id].assign(&saved.rows[id * 3], &saved.rows[id * 3] + 3);
        std::ranges::copy(expected[id], &only_stored[id * 3]);
      }
      EXPECT_EQ(scanned(table.scan({.batch_rows = 1 + seed})), expected);
      EXPECT_EQ(table.pull_stored(RandomFolder::all_ids()).to_vector<float>(), only_stored);
    }
  }
}

TEST(Reader, TheFixturesOpenAsTheyLoad) {
  for (const std::string name :
       {"version1", "version1-stopped", "version2", "table-options", "periodic"}) {
    Worker worker = local();
    const Reader reader = open(GRADSUM_FIXTURES "/" + name);
    EXPECT_EQ(reader.step(), worker.load(GRADSUM_FIXTURES "/" + name).step);
    EXPECT_FALSE(reader.tables().empty());
    for (const auto& [title, table] : reader.tables()) {
      TableOptions options = table.options();
      options.cache_rows = 0;
      EXPECT_EQ(scanned(table.scan()), scanned(worker.table(options).scan())) << name << title;
    }
    for (const auto& [title, parameter] : reader.parameters()) {
      EXPECT_EQ(parameter.pull().to_vector<float>(),
                worker.parameter(parameter.options()).pull().to_vector<float>());
    }
  }
}

TEST(Reader, ThreadsOpenAndPullWhileAJobSavesAndPrunes) {
  const Scratch folder;
  Worker worker = local();
  const Table table = worker.table(counter());
  const auto save = [&] {
    table.push({1, 2}, {1, 1});
    worker.step();
    worker.save(folder.path(), {.incremental = worker.steps() % 3 != 0, .keep = 1});
  };
  save();
  const TableReader first = open(folder.path()).table("t");
  std::atomic<bool> done = false;
  const auto read = [&] {
    do {
      const Reader reader = open(folder.path());
      const auto value = static_cast<float>(-reader.step());
      EXPECT_EQ(reader.table("t").pull({2, 1}).to_vector<float>(), Floats(2, value));
      EXPECT_EQ(first.pull({2, 3}).to_vector<float>(), (Floats{-1, 0}));
    } while (!done);
  };
  std::array threads = {std::thread(read), std::thread(read)};
  for (int i = 0; i < 60; ++i) save();
  done = true;
  for (std::thread& each : threads) each.join();
}

TEST(Reader, MistakesAndDamageAreNamed) {
  const Scratch folder;
  EXPECT_THAT(error_of([&] { open(folder.path()); }), HasSubstr("open: there is no checkpoint"));
  Worker worker = local();
  const Table table = worker.table({.name = "t", .dim = 1, .rows = 5});
  table.assign({1}, {5});
  worker.save(folder.path());
  {
    const Reader reader = open(folder.path());
    const TableReader& saved = reader.table("t");
    EXPECT_THAT(error_of([&] { reader.table("u"); }),
                AllOf(HasSubstr("\"u\""), HasSubstr("\"t\"")));
    EXPECT_THAT(error_of([&] { saved.pull({1, 5}); }), HasSubstr("got id 5"));
    EXPECT_THAT(error_of([&] { saved.pull(Tensor::zeros({1})); }), HasSubstr("float32"));
    EXPECT_THAT(error_of([&] { saved.pull(table.lookup({1})); }), HasSubstr("lookup"));
    EXPECT_THAT(error_of([&] { saved.scan({.batch_rows = 0}); }), HasSubstr("batch_rows"));
    EXPECT_EQ(saved.pull(Tensor::zeros({0, 2}, DType::int32)).shape(), Shape({0, 2, 1}));
  }
  const std::string file = folder / "checkpoint-000001/shard-0.safetensors";
  std::string bytes = read_file(file);
  bytes.back() ^= 1;
  std::ofstream(file) << bytes;
  EXPECT_THAT(error_of([&] { open(folder.path()); }),
              AllOf(HasSubstr(file), HasSubstr("checksum")));
  std::ofstream(file) << "";
  EXPECT_THAT(error_of([&] { open(folder.path()); }),
              AllOf(HasSubstr(file), HasSubstr("cut short")));
}

}  // namespace
}  // namespace gradsum::test
