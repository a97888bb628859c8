#include "tests/ps/tables.h"

#include <gmock/gmock.h>

#include <cmath>

#include "core/src/half.h"
#include "tests/support/errors.h"

namespace gradsum::ps {
namespace {

using test::error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Tables, AdmissionAndEvictionFollowASerialModelOnAnyNumberOfShards) {
  for (unsigned seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const TableOptions table = traffic.table();
    SerialTable model(table);
    ShardedTable sharded(table, 1 + static_cast<int>(seed % 3), traffic.clock());
    for (int i = 0; i < 120; ++i) {
      const Traffic::Call call = traffic.call();
      model.make(call);
      sharded.make(call);
      ASSERT_EQ(sharded.sizes(), model.sizes()) << "call " << i;
      if (i % 10 == 9) {
        ASSERT_EQ(sharded.values(), model.values()) << "call " << i;
      }
    }
  }
}

TEST(Tables, OptionsOutOfRangeAreRefusedByName) {
  const auto error = [](TableOptions table) {
    table.name = "t";
    table.dim = 1;
    return error_of([&] { validate(table); });
  };
  EXPECT_THAT(error({.min_count = 0}), HasSubstr("min_count from 1 to 65535, got 0"));
  EXPECT_THAT(error({.min_count = 65'536}), HasSubstr("min_count"));
  EXPECT_THAT(error({.evict_after_steps = 0}), HasSubstr("evict_after_steps from 1"));
  EXPECT_THAT(error({.cache_rows = -1}), HasSubstr("cache_rows"));
  EXPECT_THAT(error({.wire = DType::float64}), HasSubstr("wire"));
  EXPECT_THAT(error({.storage = DType::float16}), HasSubstr("storage"));
}

TEST(Admission, TheLargestCountIsReachedExactlyAndCountsMustMatchTheIds) {
  Single table(TableOptions{.name = "t", .dim = 1, .min_count = 65'535});
  Step step = push_of({1, 2}, {1, 1});
  step.updates[0].counts = Array(std::vector<std::uint16_t>{65'533, 65'534});
  apply_steps(table.catalog, {step, push_of({1, 2}, {1, 1})}, 1);
  EXPECT_THAT(pulled(table.catalog, {1, 2}), ElementsAre(0, testing::Lt(0)));
  step.updates[0].counts = Array(std::vector<std::uint16_t>{1});
  EXPECT_THAT(error_of([&] { table.catalog.check(step); }), HasSubstr("2 counts"));
}

TEST(Eviction, ARowThatWasPulledAndThenEvictedStartsAfresh) {
  Single table(
      TableOptions{.name = "t", .dim = 1, .optimizer = Sgd{.lr = 1}, .evict_after_steps = 1});
  table.step({5}, {1});
  EXPECT_THAT(pulled(table.catalog, {5}), ElementsAre(-1));
  apply_steps(table.catalog, {Step{}}, ++table.clock);
  table.step({5}, {1});
  EXPECT_THAT(pulled(table.catalog, {5}), ElementsAre(-1));
}

TEST(Eviction, EverNewIdsRunWithinALimitThatHoldsAFewStepsOfThem) {
  Single table(TableOptions{.name = "t", .dim = 1, .min_count = 2, .evict_after_steps = 4},
               {.memory_bytes_max = 500'000});
  for (std::int64_t step = 0; step < 300; ++step) {
    // Each id comes twice, so it is counted and then gets a row.
    table.step(ids_from(step * 1000, 2000), Floats(2000, 1));
  }
  EXPECT_EQ(table.usage().rows, 4000);
  EXPECT_EQ(table.usage().totals.evicted_rows, 295'000);
}

TableOptions bfloat16_table(std::int64_t width, std::uint64_t seed = 0) {
  return {.name = "t",
          .dim = width,
          .optimizer = Sgd{.lr = 1},
          .init = Constant{1},
          .seed = seed,
          .storage = DType::bfloat16};
}

TEST(Bfloat16Rows, EachValueRoundsToANeighbourWithoutBias) {
  constexpr std::size_t rows = 4000;
  constexpr std::size_t width = 5;
  constexpr double gap = 0x1p-7;
  for (const double share : {0.03125, 0.5, 0.75}) {
    Single table(bfloat16_table(width));
    table.step(ids_from(0, rows), Floats(rows * width, static_cast<float>(-share * gap)));
    const Floats values = pulled(table.catalog, ids_from(0, rows));
    ASSERT_THAT(values, testing::Each(testing::AnyOf(1, 1 + gap)));
    for (std::size_t column = 0; column < width; ++column) {
      double up = 0;
      double both_up = 0;
      for (std::size_t row = 0; row < rows; ++row) {
        const bool here = values[row * width + column] > 1;
        up += here;
        both_up += here && values[row * width + (column + 1) % width] > 1;
      }
      const auto four_deviations = [](double p) { return 4 * std::sqrt(p * (1 - p) / rows); };
      EXPECT_NEAR(up / rows, share, four_deviations(share));
      EXPECT_NEAR(both_up / rows, share * share, four_deviations(share * share));
    }
  }
}

TEST(Bfloat16Rows, UpdatesFarBelowTheGapAddUp) {
  Single table(bfloat16_table(100));
  for (int step = 0; step < 2000; ++step) table.step({3, 4}, Floats(200, -0x1p-12F));
  const Floats values = pulled(table.catalog, {3, 4});
  // Each is 1 plus a binomial number of gaps, whose deviation is 0.061.
  EXPECT_NEAR(std::reduce(values.begin(), values.end()) / 200, 1 + 2000 * 0x1p-12, 0.018);
  EXPECT_THAT(values, testing::Each(testing::FloatNear(1.488F, 0.3F)));
}

TEST(Bfloat16Rows, TheBitsDependOnTheSeedAndNotOnShardsOrThreads) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    Traffic traffic(seed);
    TableOptions table = traffic.table();
    table.storage = DType::bfloat16;
    ShardedTable one(table, 1, traffic.clock());
    ShardedTable three(table, 3, traffic.clock());
    for (int i = 0; i < 100; ++i) {
      const Traffic::Call call = traffic.call();
      one.make(call);
      three.make(call);
    }
    EXPECT_EQ(one.values(), three.values());
  }
  ThreadPool pool(3);
  const auto trained = [](std::uint64_t seed, ThreadPool* threads) {
    Single table(bfloat16_table(64, seed), {.pool = threads});
    table.step(ids_from(0, 3000), Floats(192'000, 0.001F));
    return pulled(table.catalog, ids_from(0, 3000));
  };
  EXPECT_TRUE(trained(1, nullptr) == trained(1, &pool));
  EXPECT_FALSE(trained(1, nullptr) == trained(2, nullptr));
}

TEST(Bfloat16Rows, TheyFollowFloat32RowsClosely) {
  for (const Optimizer& optimizer :
       {Optimizer(Adam{.lr = 0.1}), Optimizer(RowwiseAdagrad{.lr = 0.1})}) {
    TableOptions options = {.name = "t", .dim = dim, .optimizer = optimizer, .init = Uniform{}};
    Single exact(options);
    options.storage = DType::bfloat16;
    Single narrow(options);
    const Floats first = pulled(narrow.catalog, {9});
    narrow.catalog.assign({0, Array(Ids{9}), Array(first)});
    EXPECT_EQ(pulled(narrow.catalog, {9}), first);
    Traffic traffic(0);
    for (int step = 0; step < 5; ++step) {
      const Floats gradients = traffic.values(2 * dim);
      for (Single* table : {&exact, &narrow}) table->step({1, 2}, gradients);
    }
    EXPECT_THAT(pulled(narrow.catalog, {1, 2, 3}),
                testing::Pointwise(testing::FloatNear(0.02F), pulled(exact.catalog, {1, 2, 3})));
  }
}

TEST(Bfloat16Rows, TheyTakeTwoBytesAValueAndStayFinite) {
  Single narrow(bfloat16_table(64));
  Single wide(TableOptions{.name = "t", .dim = 64});
  for (Single* table : {&narrow, &wide}) table->step(ids_from(0, 100), Floats(6400, -3.4e38F));
  EXPECT_EQ(wide.usage().memory_bytes - narrow.usage().memory_bytes, 6400 * 2 * 5 / 4);
  EXPECT_THAT(pulled(narrow.catalog, ids_from(0, 100)), testing::Each(widen_bfloat16(0x7f7f)));
}

Step narrow_push(const Ids& ids, const std::vector<std::uint16_t>& words) {
  return {.updates = {{.pushed = true, .ids = Array(ids), .narrow = Array(words)}}};
}

TEST(Wire, SumsAndRowsStayFloat32) {
  for (const DType wire : {DType::bfloat16, DType::float16}) {
    const auto word = wire == DType::float16 ? round_to_float16 : round_to_bfloat16;
    const Optimizer sgd = Sgd{.lr = 1};
    Single table(TableOptions{.name = "t", .dim = 1, .optimizer = sgd, .wire = wire});
    Single parameter(ParameterOptions{.name = "p", .shape = {1}, .optimizer = sgd, .wire = wire});
    for (const auto& [target, ids] : {std::pair(&table, Ids{8}), std::pair(&parameter, Ids{})}) {
      Catalog& catalog = target->catalog;
      // Neither format has 4097.
      apply_steps(catalog, {narrow_push(ids, {word(4096)}), narrow_push(ids, {word(1)})}, 1);
      const Rows rows = catalog.pull({0, Array(ids)});
      EXPECT_EQ(rows.values.size(), 0U);
      ASSERT_EQ(rows.narrow.size(), 1U);
      EXPECT_EQ(*rows.narrow.data(), word(-4096));
      apply_steps(catalog, {narrow_push(ids, {word(-4096)})}, 2);
      EXPECT_EQ(*catalog.pull({0, Array(ids)}).narrow.data(), word(-1));
    }
  }
}

TEST(Wire, AValueBeyondFloat16RefusesThePullByName) {
  Single table(TableOptions{.name = "t", .dim = 2, .wire = DType::float16});
  table.catalog.assign({0, Array(Ids{4, 77}), Array(Floats{1, 65'504, 1, -70'000})});
  EXPECT_THAT(error_of([&] {
                pulled(table.catalog, {4, 77, 5});
              }),
              AllOf(HasSubstr("id 77 of table \"t\""), HasSubstr("-70000"), HasSubstr("float16")));
  EXPECT_EQ(table.catalog.pull({0, Array(Ids{4})}).narrow.size(), 2U);
  Single parameter(
      ParameterOptions{.name = "p", .shape = {3}, .init = Constant{1e6}, .wire = DType::float16});
  EXPECT_THAT(error_of([&] { pulled(parameter.catalog, {}); }), HasSubstr("element 0 of param"));
  const Single plain(TableOptions{.name = "t", .dim = 1});
  EXPECT_THAT(error_of([&] { plain.catalog.check(narrow_push({1}, {0})); }), HasSubstr("16-bit"));
}

TEST(Reserve, WhatDoesNotFitIsRefusedAndRowsThatExistAlwaysFit) {
  // A row takes 40.7 bytes, so 100 fit.
  Single table(TableOptions{.name = "t", .dim = 1}, {.memory_bytes_max = 4080});
  const auto reserve = [&](int worker, std::int64_t first, std::size_t count) {
    return error_of([&] { table.catalog.reserve(worker, {0, 0, Array(ids_from(first, count))}); });
  };
  const auto accepted = HasSubstr("nothing was thrown");
  EXPECT_THAT(reserve(0, 0, 101), AllOf(HasSubstr("table \"t\""), HasSubstr("limit is 4080")));
  EXPECT_THAT(reserve(0, 0, 70), accepted);
  EXPECT_THAT(reserve(1, 30, 70), accepted);
  EXPECT_THAT(reserve(1, 100, 1), HasSubstr("no room"));
  EXPECT_THAT(error_of([&] {
                table.catalog.assign({0, Array(Ids{100}), Array(Floats{1})});
              }),
              HasSubstr("assign: no room"));
  EXPECT_THAT(error_of([&] {
                table.catalog.declare({1, ParameterOptions{.name = "p", .shape = {50}}});
              }),
              HasSubstr("declare: no room"));
  EXPECT_EQ(table.usage().memory_bytes, 0);
  table.catalog.release(1, 1);
  table.step(ids_from(0, 70), Floats(70, 1));
  EXPECT_THAT(reserve(0, 200, 30), accepted);
  EXPECT_THAT(reserve(1, 0, 70), accepted);
  EXPECT_THAT(reserve(1, 70, 1), HasSubstr("no room"));
}

TEST(Reserve, AReservedStepNeverFails) {
  int refused = 0;
  int accepted = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    TableOptions options = traffic.table();
    options.rows.reset();
    Single table(options,
                 {.memory_bytes_max = static_cast<std::size_t>(600 + traffic.below(3000))});
    // Workers run ahead of the shard, so rows expire between a reservation and its step.
    std::map<std::uint64_t, std::array<std::set<std::int64_t>, 2>> planned;
    for (std::uint64_t step = 0; step < 80; ++step) {
      for (int push = 0; push < 3; ++push) {
        const auto worker = static_cast<int>(traffic.below(2));
        const Reserve request = {0, step + traffic.below(5), Array(traffic.ids())};
        try {
          if (traffic.below(20) == 0) {
            table.catalog.assign({0, request.ids, Array(traffic.values(request.ids.size() * dim))});
            continue;
          }
          table.catalog.reserve(worker, request);
          planned[request.step][worker].insert(request.ids.span().begin(),
                                               request.ids.span().end());
          ++accepted;
        } catch (const Error&) {
          ++refused;
        }
      }
      std::vector<Step> steps;
      for (int worker = 0; worker < 2; ++worker) {
        table.catalog.release(worker, step + 1);
        steps.push_back(traffic.step({planned[step][worker].begin(), planned[step][worker].end()}));
      }
      ASSERT_NO_THROW(apply_steps(table.catalog, steps, step + 1));
      ASSERT_LE(table.usage().memory_bytes, std::int64_t(table.options.memory_bytes_max));
    }
  }
  EXPECT_GT(refused, 5000);
  EXPECT_GT(accepted, 5000);
}

}  // namespace
}  // namespace gradsum::ps
