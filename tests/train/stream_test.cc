#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "tests/train/support.h"

namespace gradsum::train {
namespace {

constexpr int rows = 30'000;
constexpr std::int64_t small_window = 400 << 10;
constexpr std::int64_t large_window = 64 << 20;

/// Two files in which a row's rating is its number.
Problem numbered_rows() {
  std::vector<std::string> texts(2);
  for (int row = 0; row < rows; ++row)
    texts[row < rows / 3 ? 0 : 1] += fmt::format("user,item,{}\n", row);
  return read_problem({.train = {Source::memory("a", texts[0]), Source::memory("b", texts[1])}});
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
      Batch batch;
      auto out = numbers.begin();
      for (Share share; (share = worker.next(997, batch)).rows > 0; out += share.rows) {
        EXPECT_LE(batch.size(), 997 / workers.size() + 1);
        std::copy(batch.labels.begin(), batch.labels.end(), out + share.first);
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
  std::vector<Stream> workers = {stream({}, 0, 3), stream({}, 1, 3), stream({}, 2, 3)};
  EXPECT_EQ(pass(workers, 5), pass(stream(), 5));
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
