#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "examples/train/data/feeder.h"
#include "tests/train/support.h"

namespace gradsum::train {
namespace {

constexpr int rows = 200'000;
constexpr std::int64_t small_window = 5 << 20;
constexpr std::int64_t large_window = 64 << 20;

/// Two files in which a row's rating is its number.
Problem numbered_rows() {
  std::vector<std::string> texts(2);
  for (int row = 0; row < rows; ++row)
    texts[row < rows / 3 ? 0 : 1] += fmt::format("some user,some item,{}\n", row);
  return read_alone({.train = {Source::memory("a", texts[0]), Source::memory("b", texts[1])}});
}

class Streams : public testing::TestWithParam<std::int64_t> {
 protected:
  Stream stream(const Part& part = {}, int rank = 0, int workers = 1) const {
    return {*problem_.train,
            *problem_.parser,
            {.part = part, .window_bytes = GetParam(), .rank = rank, .workers = workers}};
  }

  /// The row numbers of one pass, with each worker's share put in its place.
  static std::vector<double> pass(std::span<Stream> workers, std::optional<std::uint64_t> seed) {
    std::vector<double> numbers(static_cast<std::size_t>(workers.front().rows()), -1);
    for (Stream& worker : workers) {
      worker.start(seed);
      // Each worker has another number of threads.
      Feeder feeder(worker, 997, 1 + static_cast<int>(&worker - workers.data()));
      auto out = numbers.begin();
      for (Batch batch; feeder.next(batch); out += batch.job_rows) {
        for (std::size_t i = 0; i < batch.size(); ++i)
          EXPECT_EQ(std::exchange(out[batch.places[i]], batch.labels[i]), -1);
      }
    }
    return numbers;
  }

  static std::vector<double> pass(Stream worker, std::optional<std::uint64_t> seed) {
    return pass({&worker, 1}, seed);
  }

  static std::vector<double> in_order() {
    std::vector<double> numbers(rows);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }

  const std::vector<Dataset::Chunk>& chunks() const { return problem_.train->chunks(); }

 private:
  Problem problem_ = numbered_rows();
};

TEST_P(Streams, KeepTheFilesOrderWithoutASeed) { EXPECT_EQ(pass(stream(), {}), in_order()); }

TEST_P(Streams, MixASortedFileAndVisitEachRowOnce) {
  std::vector<double> numbers = pass(stream(), 1);
  const auto [low, high] = std::minmax_element(numbers.begin(), numbers.begin() + 100);
  EXPECT_GT(*high - *low, rows / 2);
  EXPECT_NE(numbers, pass(stream(), 2));
  std::sort(numbers.begin(), numbers.end());
  EXPECT_EQ(numbers, in_order());
}

TEST_P(Streams, OrderDoesNotDependOnEarlierPasses) {
  Stream used = stream();
  pass({&used, 1}, 1);
  EXPECT_EQ(pass({&used, 1}, {}), in_order());
  EXPECT_EQ(pass({&used, 1}, 2), pass(stream(), 2));
}

TEST_P(Streams, BatchesDoNotDependOnTheWorkerCount) {
  const std::vector<double> expected = pass(stream(), 5);
  for (const int count : {2, 5, 6}) {
    std::vector<Stream> workers;
    workers.reserve(count);
    for (int rank = 0; rank < count; ++rank) workers.push_back(stream({}, rank, count));
    EXPECT_EQ(pass(workers, 5), expected) << count;
  }
}

TEST_P(Streams, GiveTwoWorkersEvenSharesOfTheirOwnChunks) {
  std::vector<int> owners(chunks().size(), -1);
  for (const int rank : {0, 1}) {
    Stream own = stream({}, rank, 2);
    own.start(3);
    Batch batch;
    for (int step = 0; step < 50; ++step) {
      own.next(1000).parse(batch);
      EXPECT_NEAR(batch.size(), 500, 70);
      for (const double row : batch.labels) {
        const auto chunk = std::ranges::upper_bound(chunks(), row, {}, &Dataset::Chunk::first_row) -
                           chunks().begin() - 1;
        ASSERT_NE(std::exchange(owners[chunk], rank), 1 - rank);
      }
    }
  }
}

TEST_P(Streams, GoOnFromAnyRow) {
  const std::vector<double> expected = pass(stream(), 4);
  Stream resumed = stream();
  resumed.start(4);
  resumed.skip(rows - 1500);
  Batch batch;
  resumed.next(2000).parse(batch);
  EXPECT_EQ(batch.labels, std::vector(expected.end() - 1500, expected.end()));
}

TEST_P(Streams, TrainingAndValidationRowsMakeUpTheWhole) {
  std::vector<double> numbers = pass(stream({.held_out_share = 0.1, .held_out = true}), {});
  EXPECT_NEAR(numbers.size(), 0.1 * rows, 0.01 * rows);
  for (const double number : pass(stream({.held_out_share = 0.1}), 1)) numbers.push_back(number);
  std::sort(numbers.begin(), numbers.end());
  EXPECT_EQ(numbers, in_order());
}

INSTANTIATE_TEST_SUITE_P(Windows, Streams, testing::Values(small_window, large_window));

}  // namespace
}  // namespace gradsum::train
