#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "ps/src/protocol/narrow.h"
#include "tests/worker/rows.h"
#include "tests/worker/watched_job.h"
#include "worker/src/variable.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Wire, EveryWordComesBackAndTiesGoToTheEvenOne) {
  for (const auto& [wire, infinity] :
       {std::pair(DType::bfloat16, 0x7f80), {DType::float16, 0x7c00}}) {
    std::vector<std::uint16_t> words(infinity);
    std::iota(words.begin(), words.end(), 0);
    Floats exact(words.size());
    ps::widen(words, wire, exact.data());
    Floats values;
    std::vector<std::uint16_t> expected;
    for (int word = 0; word + 1 < infinity; ++word) {
      const float tie = std::midpoint(exact[word], exact[word + 1]);
      values.insert(values.end(), {-exact[word], std::nextafter(tie, 0.0F), tie,
                                   std::nextafter(tie, exact[word + 1])});
      for (const int bits : {word | 0x8000, word, word + word % 2, word + 1}) {
        expected.push_back(static_cast<std::uint16_t>(bits));
      }
    }
    const float limit = ps::overflow_limit(wire);
    values.insert(values.end(), {std::nextafter(limit, 0.0F), -limit, 1});
    for (const int bits :
         {infinity - 1, infinity | 0x8000, wire == DType::float16 ? 0x3c00 : 0x3f80}) {
      expected.push_back(static_cast<std::uint16_t>(bits));
    }
    words.resize(values.size());
    ps::narrow(values, wire, words.data());
    EXPECT_TRUE(words == expected);
    EXPECT_EQ(ps::first_overflow(values, wire), values.size() - 2);
    EXPECT_EQ(ps::first_overflow(exact, wire), std::nullopt);
  }
}

TEST(Wire, AGradientThatWouldOverflowIsRefusedAndChangesNothing) {
  Worker worker = local();
  TableOptions options = counter();
  options.wire = DType::float16;
  const Table table = worker.table(options);
  const auto refusal = [](const char* value) {
    return AllOf(HasSubstr("push to table \"t\""), HasSubstr("id 9"), HasSubstr(value),
                 HasSubstr("float16"));
  };
  EXPECT_THAT(error_of([&] { table.push({4, 9}, {1, 65520}); }), refusal("65520"));
  EXPECT_THAT(error_of([&] { table.push({9, 4, 9}, {-4e4, 1, -4e4}); }), refusal("-80000"));
  table.push({4, 9}, {1, 32768});
  EXPECT_THAT(error_of([&] { table.push({4, 9}, {1, 40000}); }), refusal("72768"));
  worker.step();
  EXPECT_THAT(rows(table, {4, 9}), ElementsAre(-1, -32768));

  for (const bool replicated : {false, true}) {
    const Parameter parameter = worker.parameter({.name = replicated ? "replica" : "p",
                                                  .shape = {2},
                                                  .optimizer = Sgd{1},
                                                  .replicated = replicated,
                                                  .wire = DType::float16});
    EXPECT_THAT(error_of([&] { parameter.push({1, 7e4}); }), HasSubstr("element 1 comes to 70000"));
    parameter.push({1, 32768});
    EXPECT_THAT(error_of([&] { parameter.push({1, 40000}); }), HasSubstr("comes to 72768"));
    worker.step();
    EXPECT_THAT(parameter.pull().to_vector<float>(), ElementsAre(-1, -32768));
    parameter.push({1, 32768});
    worker.step();
    EXPECT_THAT(error_of([&] { parameter.pull(); }),
                AllOf(HasSubstr("-65536"), HasSubstr("float16")));
  }
}

TEST(Wire, RowsKeepWhatIsTooSmallForTheWire) {
  Worker worker = local();
  TableOptions options = counter();
  options.wire = DType::bfloat16;
  const Table table = worker.table(options);
  table.assign({1}, {256.5});
  EXPECT_THAT(rows(table, {1}), ElementsAre(256));
  table.push({1}, {256});
  worker.step();
  EXPECT_THAT(rows(table, {1}), ElementsAre(0.5));
}

TEST(Wire, HalvesTheBytesOfTheValues) {
  const auto step_bytes = [](DType wire) {
    WatchedJob job("sync");
    const Table table = job.worker.table({.name = "t", .dim = 32, .wire = wire});
    const Parameter parameter = job.worker.parameter({.name = "p", .shape = {4000}, .wire = wire});
    Ids ids(1000);
    std::iota(ids.begin(), ids.end(), 0);
    job.take_traffic();
    table.push(ids, table.pull(ids));
    parameter.push(parameter.pull());
    job.worker.step();
    return job.tap.traffic.bytes;
  };
  EXPECT_NEAR(step_bytes(DType::float32) - step_bytes(DType::bfloat16), 2 * 2 * 36'000, 64);
}

TEST(Admission, EveryOccurrenceOfAStepCountsUpToTheLargestCount) {
  Worker worker = local();
  TableOptions options = counter();
  options.min_count = 65'535;
  const Table table = worker.table(options);
  const auto push = [&](std::int64_t id, std::size_t times) {
    table.push(Ids(times, id), Floats(times, -1));
  };
  push(1, 65'536);
  worker.step();
  push(2, 32'768);
  push(3, 65'534);
  push(2, 32'768);
  worker.step();
  EXPECT_THAT(rows(table, {1, 2, 3}), ElementsAre(65'536, 65'536, 0));
}

TEST(Tally, CountsIdsAsGivenAndAsDistinctButNotThoseOfARefusedPush) {
  WatchedJob job("stale:2");
  TableOptions options = counter();
  options.cache_rows = 8;
  const Table table = job.worker.table(options);
  rows(table, {1, 1, 2});
  rows(table, {2, 3, 3, 3});
  table.push({5, 5}, {1, 1});
  EXPECT_THROW(table.push({6}, {NAN}), Error);
  const TableCounters& tally = job.shared->variables()[0]->tally();
  EXPECT_THAT((Ids{tally.pulled_ids, tally.pulled_distinct, tally.cache_hits, tally.pushed_ids,
                   tally.pushed_distinct}),
              ElementsAre(7, 4, 1, 2, 1));
}

}  // namespace
}  // namespace gradsum::test
