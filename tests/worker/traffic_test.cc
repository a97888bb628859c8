#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <numeric>
#include <random>
#include <thread>

#include "tests/worker/ranks.h"

// The cache and the 16-bit wire, among several processes.

namespace gradsum::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::int64_t id_count = 24;

Ids all_ids() {
  Ids ids(id_count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

/// What a worker pushes in a step, which every worker can work out.
Ids pushed_ids(int rank, int step) {
  std::mt19937 random(rank * 1000 + step);
  Ids ids(random() % 12);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % (1 + random() % id_count));
  return ids;
}

TEST(Cache, KeepsTheBoundWhileWorkersDriftAndLeave) {
  constexpr int slack = 3;
  const std::array<int, 3> steps = {41, 14, 23};
  // Column r of a row counts worker r's pushes.
  const auto totals_after = [&](int step) {
    Floats totals(3 * id_count);
    for (int rank = 0; rank < 3; ++rank) {
      for (int each = 0; each < std::min(step, steps[rank]); ++each) {
        for (const std::int64_t id : pushed_ids(rank, each)) ++totals[3 * id + rank];
      }
    }
    return totals;
  };
  const auto train = [&](Worker& worker) {
    std::vector<Table> tables;
    for (const std::int64_t cache_rows : {0, 5, 100}) {
      tables.push_back(worker.table({.name = std::to_string(cache_rows),
                                     .dim = 3,
                                     .optimizer = Sgd{1},
                                     .cache_rows = cache_rows}));
    }
    std::mt19937 random(worker.rank());
    for (int step = 0; step < steps[worker.rank()]; ++step) {
      if (random() % 8 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
      const Ids ids = pushed_ids(worker.rank(), step);
      Floats gradients(3 * ids.size());
      for (std::size_t i = 0; i < ids.size(); ++i) gradients[3 * i + worker.rank()] = -1;
      for (const Table& table : tables) table.push(ids, gradients);
      worker.step();
      for (const Table& table : tables) {
        const Floats got = rows(table, all_ids());
        EXPECT_THAT(got, testing::Pointwise(testing::Ge(), totals_after(step + 1 - slack)));
        EXPECT_THAT(got, testing::Pointwise(testing::Le(), totals_after(step + 1)));
      }
    }
    if (worker.rank() != 0) return;
    barrier(worker);
    for (const Table& table : tables) EXPECT_EQ(rows(table, all_ids()), totals_after(steps[0]));
  };
  on_workers(3, {0, 2}, train, {.consistency = "stale:3"});
}

TEST(Cache, ASaveHasAllEndedStepsAndALoadReplacesWhatIsCached) {
  const auto train = [](Worker& worker) {
    const std::filesystem::path folder =
        std::filesystem::temp_directory_path() / ("gradsum-cache-" + std::to_string(getppid()));
    TableOptions options = counter("t", Reduce::mean);
    options.cache_rows = 100;
    const Table table = worker.table(options);
    // It makes every step a collective.
    const Parameter replica = worker.parameter({.name = "p", .shape = {1}, .replicated = true});
    const auto run_steps = [&](int count) {
      for (int step = 0; step < count; ++step) {
        rows(table, all_ids());
        table.push(all_ids(), Floats(id_count, worker.rank() == 0 ? -1 : -3));
        worker.step();
      }
    };
    run_steps(7);
    EXPECT_THAT(rows(table, all_ids()), Each(10));
    worker.save(folder);
    EXPECT_THAT(rows(table, all_ids()), Each(14));
    run_steps(4);
    worker.load(folder);
    EXPECT_THAT(rows(table, all_ids()), Each(14));
    run_steps(5);
    if (worker.rank() == 1) return;
    // The mean of the last two steps is over both workers, whichever comes first.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    barrier(worker);
    std::filesystem::remove_all(folder);
    EXPECT_THAT(rows(table, {0}), ElementsAre(24));
  };
  on_workers(2, {0, 1}, train, {.consistency = "stale:4"});
}

/// By scaling, which shares nothing with the library's conversions. For normal values.
float rounded(float value, DType wire) {
  int exponent = 0;
  std::frexp(value, &exponent);
  const int shift = wire == DType::bfloat16 ? 8 - exponent : std::min(11 - exponent, 24);
  return std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
}

TEST(Wire, GivesTheBitsOfAPlainLoopOnAnyServersAndTransport) {
  constexpr std::int64_t dim = 500;
  const auto gradient = [](int rank, int step) {
    std::mt19937 random(rank * 1000 + step);
    Floats values(id_count * dim);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  };
  const auto train = [&](Worker& worker) {
    for (const DType wire : {DType::bfloat16, DType::float16}) {
      const std::string name(to_string(wire));
      const Table table =
          worker.table({.name = name, .dim = dim, .optimizer = Sgd{1}, .wire = wire});
      std::vector<Parameter> parameters;
      for (const bool replicated : {false, true}) {
        parameters.push_back(worker.parameter({.name = name + (replicated ? " copy" : " parameter"),
                                               .shape = {id_count * dim},
                                               .optimizer = Sgd{1},
                                               .replicated = replicated,
                                               .wire = wire}));
      }
      Floats master(id_count * dim);
      for (int step = 0; step < 3; ++step) {
        table.push(all_ids(), gradient(worker.rank(), step));
        for (const Parameter& parameter : parameters) parameter.push(gradient(worker.rank(), step));
        worker.step();
        Floats sum(master.size());
        for (int rank = 0; rank < worker.size(); ++rank) {
          const Floats values = gradient(rank, step);
          for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += rounded(values[i], wire);
        }
        Floats expected(master.size());
        for (std::size_t i = 0; i < sum.size(); ++i)
          expected[i] = rounded(master[i] -= sum[i], wire);
        EXPECT_TRUE(rows(table, all_ids()) == expected);
        for (const Parameter& each : parameters)
          EXPECT_TRUE(each.pull().to_vector<float>() == expected);
      }
    }
  };
  on_ranks(4, [&] {
    start_mpi();
    int status = run_on_first(1, {}, train);
    for (const Transport transport : {Transport::mpi, Transport::tcp}) {
      status |= run_on_first(3, {.transport = transport}, train);
      status |= run_on_first(4, {.servers = 1, .transport = transport}, train);
    }
    return status;
  });
}

}  // namespace
}  // namespace gradsum::test
