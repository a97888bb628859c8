#include <gmock/gmock.h>

#include "tests/ps/traffic.h"
#include "tests/support/errors.h"

namespace gradsum::ps {
namespace {

using test::error_of;
using testing::HasSubstr;

/// Gives `target` the empty tables of `source`, as a new replica has them.
void start_replica(const Catalog& source, Catalog& target) {
  for (std::uint32_t table = 0; table < source.entries().size(); ++table) {
    const Catalog::Entry& entry = source.entries()[table];
    target.declare({table, entry.declaration});
    target.reset(table, entry.declaration, entry.optimizer_steps);
  }
}

auto state_of(Catalog& catalog) {
  const Usage usage = catalog.entries()[0].store->usage();
  return std::tuple(pulled(catalog, ids_from(0, Traffic::ids_max)), pulled(catalog, {}, 1),
                    usage.rows, usage.waiting_ids, usage.evicted_rows, usage.memory_bytes);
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
    Catalog::Cursor cursor;
    while (const std::optional<Slice> slice = source.copy_out(cursor, traffic.below(200))) {
      target.copy_in(*slice);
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
    EXPECT_EQ(changed.entries()[0].store->usage().memory_bytes,
              steady.entries()[0].store->usage().memory_bytes);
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
  Catalog::Cursor cursor;
  for (std::int64_t slices = 1; const auto slice = source.copy_out(cursor, 1); ++slices) {
    ASSERT_LT(slices, 30);
    target.copy_in(*slice);
    for (Catalog* catalog : {&source, &target}) {
      if (slices == 3) catalog->declare({1, ParameterOptions{.name = "p", .shape = {2}}});
      apply_steps(*catalog, {push_of(ids_from(10 * slices, 10), Floats(10, 1))}, slices + 1);
    }
  }
  EXPECT_EQ(state_of(source), state_of(target));
}

TEST(Copy, TheReplicaKnowsWhatIsReserved) {
  const ShardOptions options = {.memory_bytes_max = 5000};
  Catalog source(options);
  Catalog target(options);
  source.declare({0, TableOptions{.name = "t", .dim = 1}});
  source.reserve(1, {0, 4, Array(ids_from(0, 100))});
  start_replica(source, target);
  Catalog::Cursor cursor;
  while (const std::optional<Slice> slice = source.copy_out(cursor, 100)) target.copy_in(*slice);
  const Reserve more = {0, 4, Array(ids_from(100, 100))};
  EXPECT_THAT(error_of([&] { target.reserve(0, more); }), HasSubstr("no room"));
  target.release(1, 5);
  target.reserve(0, more);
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
      Catalog::Cursor cursor;
      EXPECT_THAT(error_of([&] {
                    while (const auto slice = source.copy_out(cursor, 100)) target.copy_in(*slice);
                  }),
                  HasSubstr("does not fit"));
    }
  }
}

}  // namespace
}  // namespace gradsum::ps
