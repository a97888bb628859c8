#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "ps/src/disk/spill_overflow.h"
#include "ps/src/shard/shard.h"
#include "ps/src/storage/stash.h"
#include "ps/src/tables/catch_up.h"
#include "tests/ps/memory_disk.h"
#include "tests/ps/tables.h"
#include "tests/support/errors.h"

namespace gradsum::ps {
namespace {

using testing::AllOf;
using testing::HasSubstr;

ShardOptions spilling(const std::shared_ptr<MemoryDisk>& disk, std::size_t cache_bytes,
                      std::size_t segment_bytes, bool fetch_thread = false) {
  return {.memory_bytes_max = std::size_t{64} << 20,
          .spill = {disk, cache_bytes, segment_bytes, fetch_thread}};
}

Optimizer any_optimizer(Traffic& traffic) {
  const std::array<Optimizer, 6> all = {
      Sgd{.lr = 1}, Sgd{.lr = 1, .momentum = 0.5}, Adagrad{}, RowwiseAdagrad{}, Adam{}, Ftrl{}};
  return all.at(traffic.below(all.size()));
}

TableOptions any_table(Traffic& traffic) {
  TableOptions table = traffic.table();
  table.optimizer = any_optimizer(traffic);
  table.init = Normal{};
  if (traffic.below(3) == 0) table.storage = DType::bfloat16;
  if (traffic.below(2) == 0) table.reduce = Reduce::mean;
  if (table.evict_after_steps) *table.evict_after_steps *= 1 + traffic.below(8);
  return table;
}

/// Ids, stamps and the bits of values and state, in the snapshot's order.
Ids contents(Snapshot& snapshot, std::size_t piece = 7) {
  Ids all;
  for (std::uint64_t place = 0; place < snapshot.end();) {
    const RowBlock block = snapshot.next(place, piece, Snapshot::Detail::everything);
    all.insert(all.end(), block.ids.span().begin(), block.ids.span().end());
    for (const std::uint64_t stamp : block.stamps.span()) all.push_back(std::int64_t(stamp));
    for (const float value : block.rows.span()) all.push_back(std::bit_cast<std::int32_t>(value));
  }
  return all;
}

RowStorage& storage_of(Single& table, std::uint32_t number = 0) {
  return *table.catalog.entry(number).rows;
}

/// As a shard answers a pull. With `leave` the fetch is begun, and not waited for.
Floats fetched(Single& table, const Ids& ids, bool leave = false) {
  Pull pull = {0, Array(ids)};
  const RowStorage::Ticket ticket = table.catalog.open(0, pull);
  if (ticket && !leave) ticket(true);
  return pulled(table.catalog, ids);
}

/// The same random calls on a table in memory and on one that spills.
class Twins {
 public:
  Twins(unsigned seed, const std::shared_ptr<MemoryDisk>& disk)
      : traffic_(seed),
        table_(any_table(traffic_)),
        memory(table_),
        spilled(table_, spilling(disk, 100 + traffic_.below(600), 40 + traffic_.below(300),
                                 seed % 4 == 3)) {
    for (Single* each : {&memory, &spilled}) {
      each->catalog.restart(traffic_.clock());
      each->catalog.reset(0, table_, 0);
    }
  }

  /// Throws Error if the disk fails.
  void call() {
    const Traffic::Call call = traffic_.call();
    Ids ids = traffic_.ids();
    for (std::int64_t more = traffic_.below(6); more > 0; --more)
      ids.push_back(traffic_.below(Traffic::ids_max));
    ASSERT_EQ(fetched(spilled, ids, traffic_.below(3) == 0), pulled(memory.catalog, ids));
    for (Single* each : {&spilled, &memory}) call.make(each->catalog);
    const std::int64_t kind = traffic_.below(40);
    if (kind == 0) {
      const Redefine change = {.optimizer = any_optimizer(traffic_)};
      for (Single* each : {&spilled, &memory}) each->catalog.redefine(change);
      // The next save is a full one.
      links_ = 0;
    } else if (kind == 1) {
      const auto link = static_cast<std::uint32_t>(traffic_.below(links_ + 1));
      ASSERT_EQ(contents(*storage_of(spilled).snapshot({.link = link})),
                contents(*storage_of(memory).snapshot({.link = link})));
      for (Single* each : {&spilled, &memory}) each->catalog.mark_saved(link);
      links_ = link + 1;
    } else if (kind == 2) {
      const Assign repeats = {0, Array(ids), Array(traffic_.values(ids.size() * dim))};
      for (Single* each : {&spilled, &memory}) each->catalog.assign(repeats);
    } else if (kind == 3) {
      const auto rows_in = [&](Single& each) {
        const StoredRows stored = each.catalog.read_rows({0, Array(ids)});
        return Floats(stored.rows.span().begin(), stored.rows.span().end());
      };
      ASSERT_EQ(rows_in(spilled), rows_in(memory));
    }
  }

  void compare() {
    ASSERT_EQ(contents(*storage_of(spilled).snapshot({})),
              contents(*storage_of(memory).snapshot({})));
    ASSERT_EQ(spilled.usage().waiting_ids, memory.usage().waiting_ids);
  }

 private:
  Traffic traffic_;
  TableOptions table_;
  std::uint32_t links_ = 0;

 public:
  Single memory;
  Single spilled;
};

TEST(DiskTier, HasTheBitsOfTheTableInMemory) {
  std::int64_t misses = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const auto disk = std::make_shared<MemoryDisk>();
    {
      Twins twins(seed, disk);
      for (int call = 0; call < 400; ++call) ASSERT_NO_FATAL_FAILURE(twins.call());
      ASSERT_NO_FATAL_FAILURE(twins.compare());
      misses += twins.spilled.usage().disk.misses;
    }
    EXPECT_EQ(disk->files, 0);
  }
  EXPECT_GT(misses, 50'000);
}

TEST(DiskTier, ASnapshotKeepsItsMomentWhileRowsChangeAndMove) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Twins twins(seed, std::make_shared<MemoryDisk>());
    for (int call = 0; call < 200; ++call) twins.call();
    const Ids expected = contents(*storage_of(twins.memory).snapshot({}));
    Stash stash(twins.spilled.catalog.budget());
    const std::unique_ptr<Snapshot> snapshot =
        storage_of(twins.spilled).snapshot({.stash = &stash});
    std::atomic<int> wrong = 0;
    {
      const std::jthread saver([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) wrong += contents(*snapshot) == expected ? 0 : 1;
      });
      for (int call = 0; call < 60; ++call) twins.call();
    }
    EXPECT_EQ(wrong, 0);
    EXPECT_EQ(twins.spilled.catalog.disk_failure(), std::nullopt);
    twins.spilled.catalog.retract(0);
    EXPECT_EQ(contents(*snapshot), expected);
  }
}

TEST(DiskTier, EachReadAndWriteFailsInTurnAndNoRowIsEverWrong) {
  int failures = 0;
  for (const unsigned seed : {0, 1, 2}) {
    for (const MemoryDisk::Fault fault : {MemoryDisk::Fault::error, MemoryDisk::Fault::damage}) {
      for (int failing = 0, made = INT32_MAX; failing <= made; ++failing) {
        SCOPED_TRACE(fmt::format("seed {}, access {}", seed, failing));
        const auto disk = std::make_shared<MemoryDisk>();
        made = 0;
        disk->fault = [&] { return made++ == failing ? fault : MemoryDisk::Fault::none; };
        Twins twins(seed, disk);
        try {
          for (int call = 0; call < 60; ++call) ASSERT_NO_FATAL_FAILURE(twins.call());
          ASSERT_NO_FATAL_FAILURE(twins.compare());
        } catch (const Error& error) {
          ++failures;
          ASSERT_THAT(error.what(), HasSubstr("/spill/file"));
          ASSERT_EQ(twins.spilled.catalog.disk_failure(), error.what());
        }
      }
    }
  }
  EXPECT_GT(failures, 300);
}

TEST(DiskTier, AReplicaCatchesUpFromOneThatSpills) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Twins twins(seed, std::make_shared<MemoryDisk>());
    for (int call = 0; call < 200; ++call) twins.call();
    const Declaration declaration = twins.spilled.catalog.entry(0).declaration;
    Single copy(declaration, spilling(std::make_shared<MemoryDisk>(), 200, 100));
    copy.catalog.restart(twins.spilled.catalog.clock());
    copy.catalog.reset(0, declaration, 0);
    CatchUp catch_up;
    while (const std::optional<Slice> slice = catch_up.next(twins.spilled.catalog, 300))
      take_slice(copy.catalog, *slice);
    const Ids all = ids_from(0, Traffic::ids_max);
    EXPECT_EQ(pulled(copy.catalog, all), pulled(twins.memory.catalog, all)) << seed;
  }
}

/// Rows of 64 bytes, whose records take 72, on a disk with segments of 8 KiB.
struct Counting : Single {
  static constexpr std::size_t width = 16;

  explicit Counting(const std::shared_ptr<MemoryDisk>& disk,
                    std::optional<std::int64_t> lifetime = {})
      : Single(TableOptions{.name = "t",
                            .dim = width,
                            .optimizer = Sgd{.lr = 1},
                            .init = Zeros{},
                            .evict_after_steps = lifetime},
               spilling(disk, 70'000, 8192)) {}

  void count(const Ids& ids) {
    fetched(*this, ids);
    catalog.reserve(0, {0, clock, Array(ids)});
    step(ids, Floats(ids.size() * width, -1));
  }
};

TEST(DiskTier, TheFileStaysWithinTwiceTheLiveRows) {
  const auto disk = std::make_shared<MemoryDisk>();
  Counting table(disk, 300);
  std::mt19937 random(1);
  std::size_t most = 0;
  for (int step = 0; step < 1500; ++step) {
    // First over many rows, and then over few, while the others expire.
    const auto first = static_cast<std::int64_t>(random() % (step < 1000 ? 200 : 10));
    Ids ids(100);
    for (std::int64_t i = 0; i < 100; ++i) ids[i] = (first * 7 + i * i) % 200 * 100 + i;
    table.count(ids);
    most = std::max(most, disk->bytes);
    ASSERT_LE(disk->bytes, 2 * table.usage().rows * 73 + 5 * 8192) << step;
  }
  EXPECT_LT(disk->bytes, most / 5);
  EXPECT_GT(table.usage().disk.written_bytes, 4 * std::int64_t(most));
}

TEST(DiskTier, AScanLeavesTheRowsThatAreUsedOften) {
  Counting table(std::make_shared<MemoryDisk>());
  for (std::int64_t first = 0; first < 20'000; first += 200) table.count(ids_from(first, 200));
  const Ids hot = ids_from(5000, 250);
  for (int step = 0; step < 5; ++step) table.count(hot);
  for (std::int64_t first = 0; first < 20'000; first += 200) fetched(table, ids_from(first, 200));
  const DiskCounters before = table.usage().disk;
  EXPECT_GT(before.misses, 19'000);
  fetched(table, hot);
  EXPECT_EQ(table.usage().disk.misses, before.misses);
  EXPECT_EQ(table.usage().disk.hits, before.hits + 250);
}

TEST(DiskTier, RowsThatAreNoLongerUsedMakeWayForOthers) {
  Counting table(std::make_shared<MemoryDisk>());
  for (int step = 0; step < 300; ++step) table.count(ids_from(step % 3 * 200, 200));
  for (int step = 0; step < 1500; ++step) table.count(ids_from(1000 + step % 3 * 200, 200));
  const std::int64_t misses = table.usage().disk.misses;
  for (int step = 0; step < 3; ++step) table.count(ids_from(1000 + step * 200, 200));
  EXPECT_EQ(table.usage().disk.misses, misses);
}

TEST(DiskTier, AFullDiskRefusesNewRowsAndGoesOnWithTheOthers) {
  const auto disk = std::make_shared<MemoryDisk>();
  disk->bytes_max = 400'000;
  Counting table(disk);
  std::int64_t rows = 0;
  const std::string refusal = test::error_of([&] {
    for (;; rows += 100) table.count(ids_from(rows, 100));
  });
  EXPECT_THAT(refusal, AllOf(HasSubstr("push: the spill disk cannot take more of table \"t\""),
                             HasSubstr("/spill/file"), HasSubstr("No space left")));
  EXPECT_GT(rows, 4000);
  EXPECT_THAT(test::error_of([&] { table.catalog.redefine({.optimizer = Adam{}, .trial = true}); }),
              HasSubstr("No space left"));
  EXPECT_THAT(test::error_of([&] {
                table.catalog.assign({0, Array(ids_from(rows, 100)), Array(Floats(1600))});
              }),
              HasSubstr("No space left"));
  // Every 43rd id, so that all segments have to be cleaned.
  for (std::int64_t step = 0; step < std::int64_t{3} * 43; ++step) {
    Ids ids;
    for (std::int64_t id = step % 43; id < rows; id += 43) ids.push_back(id);
    table.count(ids);
  }
  EXPECT_EQ(pulled(table.catalog, ids_from(0, rows)), Floats(rows * Counting::width, 4));
  EXPECT_EQ(table.usage().rows, rows);
  disk->bytes_max = SIZE_MAX;
  table.count(ids_from(rows, 100));
  EXPECT_EQ(table.catalog.disk_failure(), std::nullopt);
}

TEST(DiskTier, TablesAndParametersShareTheLimit) {
  constexpr std::size_t limit = std::size_t{4} << 20;
  const auto disk = std::make_shared<MemoryDisk>();
  Single all(TableOptions{.name = "small", .dim = 1}, {.memory_bytes_max = limit, .spill = {disk}});
  all.catalog.assign({0, Array(Ids{5}), Array(Floats{5})});
  EXPECT_EQ(disk->files, 0);
  const auto used = [&] {
    std::int64_t bytes = 0;
    for (const Catalog::Entry& entry : all.catalog.entries()) bytes += entry.usage().memory_bytes;
    return static_cast<std::size_t>(bytes);
  };
  for (std::uint32_t table = 1; table < 4; ++table) {
    all.catalog.declare({table, TableOptions{.name = std::to_string(table), .dim = 128}});
    for (std::int64_t first = 0; first < 10'000; first += 500) {
      all.catalog.assign({table, Array(ids_from(first, 500)), Array(Floats(64'000, float(table)))});
      ASSERT_LT(used(), limit * 0.9);
    }
  }
  EXPECT_GT(used(), limit * 0.7);
  all.catalog.declare({4, ParameterOptions{.name = "p", .shape = {500'000}}});
  EXPECT_LT(used(), limit * 0.9);
  for (std::uint32_t table = 1; table < 4; ++table)
    EXPECT_EQ(pulled(all.catalog, ids_from(0, 10'000), table), Floats(1'280'000, float(table)));
  EXPECT_EQ(all.usage().disk.rows, 0);
}

TEST(DiskTier, MoreRowsAreNeverChargedLess) {
  Single table(TableOptions{.name = "t", .dim = 1, .rows = 1'000'000},
               spilling(std::make_shared<MemoryDisk>(), 1000, 100));
  for (std::size_t rows = 0; rows < 1'000'000; ++rows)
    ASSERT_LE(storage_of(table).growth_for(rows, 0), storage_of(table).growth_for(rows + 1, 0));
}

TEST(DiskTier, TheRoomForAPushGoesBackWhenItsRowsDo) {
  const auto disk = std::make_shared<MemoryDisk>();
  Counting table(disk);
  table.count(ids_from(0, 10'000));
  table.catalog.reserve(0, {0, table.clock, Array(ids_from(10'000, 2000))});
  table.catalog.erase({0, Array(ids_from(0, 10'000))});
  EXPECT_THAT(disk->bytes, AllOf(testing::Gt(2000 * 72), testing::Lt(4000 * 72)));
  table.step({}, {});
  EXPECT_LE(disk->bytes, 4 * 8192);
}

TEST(DiskTier, ANewOptimizerLeavesRowsInMemoryIfTheyFit) {
  const auto disk = std::make_shared<MemoryDisk>();
  Counting table(disk);
  table.count({7});
  table.catalog.redefine({.optimizer = Adagrad{}});
  EXPECT_EQ(disk->files, 0);
  table.catalog.assign({0, Array(ids_from(0, 100)), Array(Floats(1600, 2))});
  table.catalog.redefine({.optimizer = Adam{}});
  EXPECT_EQ(disk->writes, 0U);
  EXPECT_EQ(pulled(table.catalog, ids_from(0, 100)), Floats(1600, 2));
}

TEST(DiskTier, AnOverflowGivesBackAnyPartOfWhatItGot) {
  const auto disk = std::make_shared<MemoryDisk>();
  const std::unique_ptr<Stash::Overflow> overflow = make_spill_overflow(disk);
  std::mt19937 random(1);
  std::vector<std::byte> all;
  for (int turn = 0; turn < 200; ++turn) {
    const std::size_t before = all.size();
    all.resize(before + 1 + random() % 9000);
    for (std::byte& each : std::span(all).subspan(before)) each = static_cast<std::byte>(random());
    overflow->append(std::span(all).subspan(before));
    const std::size_t first = random() % all.size();
    std::vector<std::byte> part(random() % (all.size() - first + 1));
    overflow->read(first, part);
    ASSERT_TRUE(std::ranges::equal(part, std::span(all).subspan(first, part.size()))) << turn;
  }
  disk->fault = [] { return MemoryDisk::Fault::damage; };
  EXPECT_THAT(test::error_of([&] { overflow->read(0, all); }), HasSubstr("checksum"));
}

struct SpillingShard {
  SpillingShard() {
    send(Declare{.declaration = TableOptions{.name = "t", .dim = 1, .rows = 100}});
    send(Assign{0, Array(ids_from(0, 100)), Array(Floats(100, 3))});
  }

  Shard::Outbox send(Request request) {
    Shard::Outbox outbox;
    shard.handle({0, 1, std::move(request)}, outbox);
    return outbox;
  }

  std::shared_ptr<MemoryDisk> disk = std::make_shared<MemoryDisk>();
  Shard shard{spilling(disk, 400, 100)};
};

TEST(DiskTier, AShardAnswersOtherRequestsWhileItFetches) {
  SpillingShard server;
  EXPECT_TRUE(server.send(Pull{0, Array(ids_from(40, 10))}).empty());
  EXPECT_EQ(server.send(Probe{}).size(), 1U);
  EXPECT_THAT(std::get<Refused>(server.send(Pull{0, Array(Ids{100})}).at(0).body).reason,
              HasSubstr("100"));
  Shard::Outbox outbox;
  server.shard.finish_pulls(false, outbox);
  EXPECT_THAT(std::get<Rows>(outbox.at(0).body).values.span(), testing::Each(3));
}

TEST(DiskTier, AShardWhoseDiskFailsAnswersNothingAndNamesTheFile) {
  for (const Request& request :
       {Request(Pull{0, Array(ids_from(0, 100))}), Request(ReadRows{0, Array(ids_from(0, 100))}),
        Request(ListIds{.count = 100, .with_rows = true}),
        Request(push_of(ids_from(0, 100), Floats(100)))}) {
    SpillingShard server;
    server.disk->fault = [] { return MemoryDisk::Fault::damage; };
    Shard::Outbox outbox = server.send(request);
    server.shard.finish_pulls(true, outbox);
    EXPECT_TRUE(outbox.empty());
    EXPECT_THAT(server.shard.failure().value_or(""),
                AllOf(HasSubstr("/spill/file"), HasSubstr("checksum")));
  }
}

}  // namespace
}  // namespace gradsum::ps
