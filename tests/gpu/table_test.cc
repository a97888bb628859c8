// Tables in a GPU's memory, with one worker.

#include <cmath>
#include <numeric>

#include "ps/src/storage/gpu_rows.h"
#include "ps/src/storage/memory_storage.h"
#include "tests/gpu/random_job.h"
#include "tests/gpu/support.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class GpuTables : public Gpu {
 protected:
  TableOptions counter(std::optional<std::int64_t> rows = 5) const {
    return {.name = "t", .dim = 1, .rows = rows, .optimizer = Sgd{1}, .device = device};
  }
  Tensor ids_of(const std::vector<std::int64_t>& ids) const { return Tensor::from(ids).to(device); }
  Tensor rows_of(const std::vector<float>& rows) const {
    return Tensor::from(rows, {std::ssize(rows), 1}).to(device);
  }

  Worker worker = local();
};

TEST_F(GpuTables, RandomJobsAgreeWithTheHostAndAnyCacheGivesTheSameBits) {
  const ScratchFolder folder;
  for (std::uint64_t seed = 0; seed < seed_count(16) && !HasFailure(); ++seed) {
    expect_gpu_tables_agree(seed, folder.path(), [&](const auto& function) {
      return run({.consistency = seed % 5 == 4 ? "stale:2" : "sync", .threads = 1}, function);
    });
  }
}

TEST_F(GpuTables, FirstValuesHaveTheHostsBits) {
  for (const Initializer& init : std::array<Initializer, 2>{Normal{0.5, 3}, Uniform{-2, 0.1}}) {
    for (const std::int64_t dim : {7, 64}) {
      const Twin ids = make_ids({500}, INT64_MAX);
      expect_agreement([&](bool gpu) {
        Worker own = local();
        const Table table = own.table(
            {.name = "t", .dim = dim, .init = init, .seed = 3, .device = gpu ? device : Device()});
        return table.pull(ids.on(gpu));
      });
    }
  }
}

TEST_F(GpuTables, AHotIdsGradientsAreSummedAsByAPlainLoop) {
  const Table table = worker.table(counter());
  std::vector<std::int64_t> ids(40'000);
  std::array<float, 5> expected{};
  for (std::int64_t& id : ids) expected.at(id = below(1 + below(5))) -= 1;
  table.push(ids_of(ids), rows_of(std::vector<float>(ids.size(), 1)));
  worker.step();
  EXPECT_THAT(table.pull({0, 1, 2, 3, 4}).to_vector<float>(), testing::ElementsAreArray(expected));
}

TEST_F(GpuTables, ABadPushFromTheGpuIsDiscardedByTheStepWhichCanBeTriedAgain) {
  const Table table = worker.table(counter());
  const std::array<std::tuple<std::int64_t, float, const char*>, 4> mistakes = {
      {{4, NAN, "NaN for id 4"},
       {3, -INFINITY, "infinity for id 3"},
       {5, 1, "[0, 5), got id 5"},
       {-8, 1, "got id -8"}}};
  for (const auto& [id, value, cause] : mistakes) {
    table.push(ids_of({0}), rows_of({1}));
    table.push(ids_of({0, id}), rows_of({100, value}));
    table.push(ids_of({1}), rows_of({1}));
    const std::int64_t before = worker.steps();
    EXPECT_THAT(error_of([&] { worker.step(); }),
                AllOf(HasSubstr("table \"t\""), HasSubstr(cause), HasSubstr("discarded")));
    EXPECT_EQ(worker.steps(), before);
    worker.step();
    // From the host it is refused at once.
    EXPECT_THAT(error_of([&, bad = id, gradient = value] { table.push({bad}, {gradient}); }),
                HasSubstr(cause));
  }
  EXPECT_THAT(table.pull({0, 1, 3, 4}).to_vector<float>(), ElementsAre(-4, -4, 0, 0));
}

TEST_F(GpuTables, ABadPushCostsNoLaterOneAndTheStepNamesEveryMistake) {
  const Table table = worker.table(counter());
  TableOptions options = counter();
  options.name = "u";
  const Table other = worker.table(options);
  table.push(ids_of({4}), rows_of({NAN}));
  for (int push = 0; push < 40; ++push) table.push(ids_of({0}), rows_of({1}));
  other.push(ids_of({7}), rows_of({1}));
  other.push({1}, {1});
  other.pull(ids_of({9}));
  EXPECT_THAT(error_of([&] { worker.step(); }),
              AllOf(HasSubstr("NaN for id 4"), HasSubstr("got id 7"), HasSubstr("an earlier pull"),
                    HasSubstr("call step() again")));
  worker.step();
  EXPECT_THAT(table.pull({0, 4}).to_vector<float>(), ElementsAre(-40, 0));
  EXPECT_THAT(other.pull({1}).to_vector<float>(), ElementsAre(-1));
}

TEST_F(GpuTables, PushesThatAreTooLargeTogetherLoseOnlyTheLast) {
  TableOptions options = counter();
  options.optimizer = Adagrad{1};
  const Table table = worker.table(options);
  table.push(ids_of({2}), rows_of({1.5e19F}));
  table.push(ids_of({3}), rows_of({-1.5e19F}));
  table.push(ids_of({2}), rows_of({1.5e19F}));
  EXPECT_THAT(error_of([&] { worker.step(); }), HasSubstr("id 2 comes to 3e+19"));
  worker.step();
  EXPECT_THAT(table.pull({2, 3}).to_vector<float>(), ElementsAre(-1, 1));
}

TEST_F(GpuTables, ABadIdInAPullGetsNansAndIsNamedByTheNextPullStepOrClose) {
  const Table table = worker.table(counter());
  const std::array<std::function<void()>, 3> calls = {
      [&] { table.pull({1}); }, [&] { worker.step(); }, [&] { worker.close(); }};
  for (const std::function<void()>& call : calls) {
    const std::vector<float> rows = table.pull(ids_of({1, 9, 1})).to_vector<float>();
    EXPECT_THAT(rows, ElementsAre(0, testing::IsNan(), 0));
    EXPECT_THAT(error_of(call), AllOf(HasSubstr("an earlier pull"), HasSubstr("got id 9")));
  }
}

TEST_F(GpuTables, AnUpdateThatWouldOverflowFailsTheJobBeforeAStepASaveOrTheEnd) {
  const ScratchFolder folder;
  for (const int next : {0, 1, 2}) {
    Worker own = local();
    TableOptions options = counter();
    options.optimizer = Sgd{1e30};
    const Table table = own.table(options);
    table.push(ids_of({1}), rows_of({1e30F}));
    own.step();
    table.push(ids_of({2}), rows_of({0}));
    EXPECT_THAT(error_of([&] {
                  next == 0 ? own.step() : next == 1 ? own.save(folder.path()) : own.close();
                }),
                HasSubstr("overflow float32"));
  }
}

TEST_F(GpuTables, WhatCannotWorkTogetherIsRefusedWhenTheTableIsDeclared) {
  const auto refusal = [&](const std::function<void(TableOptions&)>& change) {
    TableOptions options = counter();
    change(options);
    return error_of([&] { worker.table(options); });
  };
  EXPECT_THAT(refusal([](auto& o) { o.wire = DType::float16; }), HasSubstr("wire"));
  EXPECT_THAT(refusal([](auto& o) { o.storage = DType::bfloat16; }), HasSubstr("storage"));
  EXPECT_THAT(refusal([](auto& o) { o.device_bytes_max = -1; }), HasSubstr("0 or more, got -1"));
  EXPECT_THAT(refusal([](auto& o) {
                o.device = {};
                o.device_bytes_max = 5;
              }),
              HasSubstr("needs a device"));
  worker.table(counter());
  EXPECT_THAT(refusal([](auto& o) { o.device = {}; }), HasSubstr("on cuda:0, and not on the host"));
  const int status = run({.consistency = "stale:1"}, [&](Worker& stale) {
    TableOptions options = counter();
    options.cache_rows = 10;
    EXPECT_THAT(error_of([&] { stale.table(options); }), HasSubstr("cache_rows"));
  });
  EXPECT_EQ(status, 0);
}

TEST_F(GpuTables, ALookupServesTablesOnEitherSide) {
  TableOptions options = counter(std::nullopt);
  const Table on_gpu = worker.table(options);
  options.name = "host";
  options.device = {};
  const Table on_host = worker.table(options);
  const Twin ids = twin(Tensor::from(std::vector<std::int64_t>{7, -1, 7}));
  const Twin ones = twin(Tensor::full({3, 1}, 1));
  for (const bool gpu : {false, true}) {
    for (const Table& maker : {on_gpu, on_host}) {
      const Lookup lookup = maker.lookup(ids.on(gpu));
      for (const Table& table : {on_gpu, on_host}) table.push(lookup, ones.on(gpu));
      worker.step();
      const auto pushes = static_cast<float>(worker.steps());
      for (const Tensor& rows : worker.pull({{on_gpu, lookup}, {on_host, lookup}})) {
        EXPECT_EQ(rows.device(), ids.on(gpu).device());
        EXPECT_THAT(rows.to_vector<float>(), ElementsAre(-2 * pushes, -pushes, -2 * pushes));
      }
    }
  }
}

TEST_F(GpuTables, TheRowsKeepToTheirLimitAndSoDoesATableThatEvicts) {
  TableOptions options = {.name = "t", .dim = 16, .evict_after_steps = 2, .device = device};
  options.device_bytes_max = 100 * 64;
  const Table table = worker.table(options);
  std::vector<PartCounters> usage;
  std::vector<std::int64_t> ids(200);
  for (int step = 0; step < 40; ++step) {
    std::iota(ids.begin(), ids.end(), step * 200);
    table.push(ids_of(ids), Tensor::full({200, 16}, 1, DType::float32, device));
    worker.step();
    usage.push_back(worker.counters().shards[0].tables[0]);
  }
  EXPECT_EQ(usage.back().rows, 400);
  EXPECT_EQ(usage.back().evicted_rows, 38 * 200);
  EXPECT_EQ(usage.back().pushed_rows, 40 * 200);
  EXPECT_GE(usage.back().memory_bytes, 300 * 64);
  EXPECT_EQ(usage.back().memory_bytes, usage[5].memory_bytes);
  EXPECT_EQ(usage.back().device_bytes, usage[5].device_bytes);
}

TEST_F(GpuTables, ASnapshotHasTheRowsOfItsLinkAndANewOptimizerKeepsTheRows) {
  TableOptions options = {.name = "t", .dim = 3, .evict_after_steps = 2, .device = device};
  options.device_bytes_max = 32;
  std::array<std::vector<float>, 2> seen;
  for (const bool gpu : {false, true}) {
    ps::StorageContext context;
    const auto storage =
        (gpu ? ps::make_gpu_storage : ps::make_memory_storage)(options, 0, context);
    const auto put = [&](std::int64_t id, float value) {
      storage->put({ps::Array(std::vector{id}), ps::Array(std::vector(3, value))}, Sgd{});
    };
    for (const std::int64_t id : {5, 6, 7}) put(id, static_cast<float>(id));
    std::uint64_t place = 0;
    {
      const std::unique_ptr<ps::Snapshot> snapshot = storage->snapshot({});
      for (int read = 0; read < 3; ++read) {
        const ps::RowBlock block = snapshot->next(place, 1, ps::Snapshot::Detail::values);
        ASSERT_EQ(block.ids.size(), 1U);
        EXPECT_THAT(block.rows.span(), testing::Each(block.ids.data()[0]));
      }
    }
    for (std::uint64_t clock = 1; clock <= 3; ++clock) {
      storage->advance(clock);
      for (const std::int64_t id : {8, 6}) put(id, -1);
    }
    for (std::uint32_t link = 0; link < 3; ++link) {
      storage->mark_saved(link);
      put(link + 10, 1);
    }
    EXPECT_EQ(storage->snapshot({.link = 3})->size(), 1U);
    EXPECT_EQ(storage->snapshot({.link = 1})->size(), 3U);
    storage->mark_saved(2);
    EXPECT_EQ(storage->snapshot({.link = 3})->size(), 0U);
    EXPECT_EQ(storage->snapshot({.link = 2})->size(), 2U);
    const RowwiseAdagrad rowwise = {.initial_accumulator_value = 2};
    for (const Optimizer& optimizer : std::array<Optimizer, 2>{rowwise, Ftrl{1, 1, 0, 0, 3}}) {
      storage->restart_state(optimizer);
      const ps::RowBlock rows =
          storage->get(ps::Array(std::vector<std::int64_t>{6, 7, 8}), optimizer);
      seen[gpu].insert(seen[gpu].end(), rows.rows.span().begin(), rows.rows.span().end());
    }
  }
  EXPECT_EQ(seen[1], seen[0]);
}

}  // namespace
}  // namespace gradsum::test
