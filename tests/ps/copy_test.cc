#include <gmock/gmock.h>

#include "ps/src/tables/catch_up.h"
#include "tests/ps/traffic.h"
#include "tests/support/errors.h"

#include <map>
#include "ps/src/storage/stash.h"

namespace gradsum::ps {
namespace {

using test::error_of;
using testing::HasSubstr;

/// Gives `target` the empty tables of `source`, as a new replica has them.
void start_replica(const Catalog& source, Catalog& target) {
  target.restart(source.clock());
  for (std::uint32_t table = 0; table < source.entries().size(); ++table) {
    const Catalog::Entry& entry = source.entries()[table];
    target.declare({table, entry.declaration});
    target.reset(table, entry.declaration, entry.optimizer_steps);
  }
}

auto state_of(Catalog& catalog) {
  const Usage usage = catalog.entries()[0].usage();
  return std::tuple(pulled(catalog, ids_from(0, Traffic::ids_max)), pulled(catalog, {}, 1),
                    usage.rows, usage.waiting_ids,
                    static_cast<std::int64_t>(usage.totals.evicted_rows), usage.memory_bytes);
}

TEST(Copy, AReplicaThatCatchesUpDuringTrainingEndsEqual) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const ShardOptions options;
    Catalog source(options);
    Catalog target(options);
    TableOptions table = traffic.table();
    table.optimizer = Adam{};
    if (seed % 2 == 0) table.storage = DType::bfloat16;
    source.restart(traffic.clock());
    source.declare({0, table});
    source.declare({1, ParameterOptions{.name = "p", .shape = {9}, .optimizer = Adam{}}});
    const auto train = [&](std::int64_t calls, const std::vector<Catalog*>& catalogs) {
      for (; calls > 0; --calls) {
        Traffic::Call call = traffic.call();
        for (Step& step : call.steps) {
          step.updates.push_back({1, true, {}, {}, Array(traffic.values(9))});
        }
        for (Catalog* catalog : catalogs) call.make(*catalog);
      }
    };
    train(40, {&source});
    start_replica(source, target);
    train(traffic.below(3), {&source, &target});
    CatchUp catch_up;
    while (const std::optional<Slice> slice = catch_up.next(source, traffic.below(200))) {
      take_slice(target, *slice);
      if (seed % 3 == 0 && traffic.below(10) == 0) {
        const Redefine change = {.optimizer = traffic.below(2) == 0 ? Optimizer(Sgd{}) : Adagrad{}};
        for (Catalog* catalog : {&source, &target}) catalog->redefine(change);
      }
      train(traffic.below(3), {&source, &target});
    }
    for (int round = 0; round < 10; ++round) {
      ASSERT_EQ(state_of(source), state_of(target));
      train(3, {&source, &target});
    }
  }
}

TEST(Redefine, RowsKeepTheirValuesAndTheirLifetimesAndTheStateStartsAfresh) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const ShardOptions options;
    Catalog changed(options);
    Catalog steady(options);
    TableOptions table = traffic.table();
    table.optimizer = Sgd{.lr = 1};
    for (Catalog* catalog : {&changed, &steady}) {
      catalog->restart(traffic.clock());
      catalog->declare({0, table});
    }
    for (int round = 0; round < 60; ++round) {
      const Traffic::Call call = traffic.call();
      for (Catalog* catalog : {&changed, &steady}) call.make(*catalog);
      if (round % 10 != 5) continue;
      changed.redefine(
          {.optimizer = Adagrad{.initial_accumulator_value = 2}, .optimizer_steps = 4});
      const Ids id = traffic.ids();
      const StoredRows stored = changed.read_rows({0, Array(id)});
      EXPECT_EQ(stored.optimizer_steps, 4);
      EXPECT_GE(std::ranges::count(stored.rows.span(), 2.0F), std::ssize(id) * Traffic::dim);
      changed.redefine({.optimizer = table.optimizer});
    }
    const Ids all = ids_from(0, Traffic::ids_max);
    EXPECT_EQ(pulled(changed, all), pulled(steady, all));
    EXPECT_EQ(changed.entries()[0].usage().memory_bytes, steady.entries()[0].usage().memory_bytes);
  }
}

TEST(Redefine, TheTableTrainsAsOneThatWasDeclaredSo) {
  const std::vector<Optimizer> optimizers = {Sgd{}, Adagrad{}, Adam{}};
  for (unsigned seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const ShardOptions options;
    Catalog changed(options);
    Catalog declared(options);
    TableOptions table = traffic.table();
    if (seed >= 9) table.storage = DType::bfloat16;
    for (Catalog* catalog : {&changed, &declared}) catalog->restart(traffic.clock());
    table.optimizer = optimizers[seed % 3];
    changed.declare({0, table});
    table.optimizer = optimizers[seed / 3 % 3];
    declared.declare({0, table});
    changed.redefine({.optimizer = table.optimizer});
    for (int round = 0; round < 30; ++round) {
      const Traffic::Call call = traffic.call();
      for (Catalog* catalog : {&changed, &declared}) call.make(*catalog);
    }
    const Ids all = ids_from(0, Traffic::ids_max);
    EXPECT_EQ(pulled(changed, all), pulled(declared, all));
  }
}

TEST(Copy, ItEndsThoughTheTableGrowsFasterAndTakesInALaterTable) {
  const ShardOptions options;
  Catalog source(options);
  Catalog target(options);
  source.declare({0, TableOptions{.name = "t", .dim = 1}});
  start_replica(source, target);
  apply_steps(source, {push_of(ids_from(0, 5), Floats(5, 1))}, 1);
  CatchUp catch_up;
  for (std::int64_t slices = 1; const auto slice = catch_up.next(source, 1); ++slices) {
    ASSERT_LT(slices, 30);
    take_slice(target, *slice);
    for (Catalog* catalog : {&source, &target}) {
      if (slices == 3) catalog->declare({1, ParameterOptions{.name = "p", .shape = {2}}});
      apply_steps(*catalog, {push_of(ids_from(10 * slices, 10), Floats(10, 1))}, slices + 1);
    }
  }
  EXPECT_EQ(state_of(source), state_of(target));
}

/// All that a snapshot has, by id: its stamp, and its row or count.
std::map<std::int64_t, Floats> contents_of(Snapshot& snapshot, std::size_t at_once) {
  std::map<std::int64_t, Floats> all;
  for (std::uint64_t place = 0; place < snapshot.end();) {
    const RowBlock block = snapshot.next(place, at_once, Snapshot::Detail::everything);
    for (std::size_t i = 0; i < block.ids.size(); ++i) {
      const std::size_t floats = block.rows.size() / block.ids.size();
      Floats& item = all[block.ids.data()[i]] = {block.rows.data() + i * floats,
                                                 block.rows.data() + (i + 1) * floats};
      if (block.counts.size() > 0) item.push_back(static_cast<float>(block.counts.data()[i]));
      if (block.stamps.size() > 0)
        item.push_back(static_cast<float>(block.stamps.data()[i] % 1000));
    }
  }
  EXPECT_EQ(all.size(), snapshot.size());
  return all;
}

TEST(Snapshot, ItStaysAsTheTableWasWhateverIsPushedAssignedOrEvicted) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const ShardOptions options;
    Catalog live(options);
    Catalog stopped(options);
    const TableOptions table = traffic.table();
    for (Catalog* catalog : {&live, &stopped}) {
      catalog->restart(traffic.clock());
      catalog->declare({0, table});
    }
    for (int round = 0; round < 40; ++round) {
      const Traffic::Call call = traffic.call();
      for (Catalog* catalog : {&live, &stopped}) {
        call.make(*catalog);
        if (round == 35) catalog->mark_saved(0);
      }
    }
    RowStorage::Selection selection = {table.min_count > 1 && seed % 2 == 0,
                                       seed % 3 == 0 ? 1U : 0U};
    const auto expected = contents_of(*stopped.entry(0).rows->snapshot(selection), 1000);
    Stash stash(live.budget());
    selection.stash = &stash;
    const std::unique_ptr<Snapshot> snapshot = live.entry(0).rows->snapshot(selection);
    for (int round = 0; round < 30; ++round) {
      traffic.call().make(live);
      if (round == 20)
        live.redefine({.optimizer = Adam{},
                       .init = seed % 5 == 0 ? std::optional<Initializer>(Zeros{}) : std::nullopt});
      ASSERT_EQ(contents_of(*snapshot, 3), expected);
    }
    for (const auto& [id, row] : selection.counts ? decltype(expected)() : expected) {
      EXPECT_EQ(Floats(row.begin(), row.begin() + Traffic::dim), pulled(stopped, {id}));
    }
  }
}

TEST(Copy, ASliceOfAnotherShapeIsRefused) {
  const ShardOptions options;
  const Declaration wide = TableOptions{.name = "t", .dim = 2};
  const Declaration large = ParameterOptions{.name = "t", .shape = {2}};
  for (const Declaration& from : {wide, large}) {
    for (const Declaration& to : {Declaration(TableOptions{.name = "t", .dim = 1}),
                                  Declaration(ParameterOptions{.name = "t", .shape = {1}})}) {
      Catalog source(options);
      Catalog target(options);
      source.declare({0, from});
      target.declare({0, to});
      apply_steps(source, {push_of(from.index() == 0 ? Ids{5} : Ids{}, {1, 2})}, 1);
      CatchUp catch_up;
      EXPECT_THAT(error_of([&] {
                    while (const auto slice = catch_up.next(source, 100))
                      take_slice(target, *slice);
                  }),
                  HasSubstr("copy: "));
    }
  }
}

}  // namespace
}  // namespace gradsum::ps
