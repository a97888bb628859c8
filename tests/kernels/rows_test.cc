#include "kernels/src/cpu/rows.h"

#include <gradsum/kernels/sparse.h>

#include <limits>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include "tests/kernels/support.h"

namespace gradsum::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// A batch and what the loops make of it. Each buffer borders on an inaccessible page.
void check_loops(Random& random, std::int64_t count, std::int64_t width, ThreadPool* pool) {
  const bool at_end = below(random, 2) == 0;
  const auto blank = [&](std::int64_t height) {
    return fenced(Tensor::full({height, width}, 7), at_end);
  };
  Grouping grouping;
  grouping.build(skewed_ids(random, count, count));
  const auto inverse = grouping.inverse();
  const auto groups = static_cast<std::int64_t>(grouping.distinct().size());
  const Tensor values = fenced(whole_numbers(random, {count, width}, DType::float32), at_end);
  const IndexedSlices slices(Tensor::from(Ids(inverse.begin(), inverse.end())), values);

  const Tensor sums = blank(groups);
  EXPECT_TRUE(cpu::sum_groups(values.data<float>(), grouping, width, sums.data<float>(), pool));
  EXPECT_TRUE(same_bits(sums, ExactSum(sums.shape()).add(slices).rounded(DType::float32)));

  const Tensor reversed = sums.slice(0, groups - 1, -1, -1);
  std::vector<const float*> rows;
  std::vector<std::uint32_t> targets;
  for (std::int64_t row = groups - 1; row >= 0; --row) {
    rows.push_back(sums.data<float>() + row * width);
    targets.push_back(static_cast<std::uint32_t>(row));
  }
  const Tensor gathered = blank(groups);
  cpu::gather_rows(rows, width, gathered.data<float>(), pool);
  EXPECT_TRUE(same_bits(gathered, reversed));

  const Tensor expanded = blank(count);
  cpu::expand_rows(rows, inverse, 0, inverse.size(), width, expanded.data<float>(), pool);
  Floats expected;
  for (const auto group : inverse)
    expected.insert(expected.end(), rows[group], rows[group] + width);
  EXPECT_TRUE(same_bits(expanded, Tensor::from(expected, expanded.shape())));

  const Tensor added = blank(groups);
  const Tensor total = ExactSum(sums.shape()).add(added).add(reversed).rounded(DType::float32);
  cpu::add_rows(sums.data<float>(), targets, width, added.data<float>(), pool);
  EXPECT_TRUE(same_bits(added, total));

  const Tensor paired = blank(groups);
  std::vector<cpu::RowAddition> pairs;
  for (std::int64_t row = 0; row < groups; ++row) {
    float* out = paired.data<float>() + row * width;
    pairs.push_back({out, rows[row], out});
  }
  EXPECT_TRUE(cpu::add_pairs(pairs, width, pool));
  EXPECT_TRUE(same_bits(paired, total));

  // The first call overwrites, the second adds, and rounding undoes the reversal.
  std::vector<double> totals(groups * width, 7);
  for (const std::int64_t known : {std::int64_t{0}, groups})
    cpu::add_to_totals(sums.data<float>(), targets, known, width, totals.data(), pool);
  const Tensor twice = blank(groups);
  cpu::round_totals(totals, targets, width, twice.data<float>(), pool);
  EXPECT_TRUE(same_bits(twice, ExactSum(sums.shape()).add(sums).add(sums).rounded(DType::float32)));

  const Floats all = values.to_vector<float>();
  EXPECT_EQ(cpu::largest_magnitude({values.data<float>(), all.size()}),
            std::max(std::ranges::max(all), -std::ranges::min(all)));
}

TEST(RowLoops, AgreeWithPlainLoopsAtEveryWidthAndStayInsideTheirBuffers) {
  on_every_instruction_set([] {
    Random random(2);
    for (const std::int64_t width : all_widths()) {
      for (const std::int64_t count : {1, 3, 150}) check_loops(random, count, width, nullptr);
    }
  });
}

TEST(RowLoops, AgreeWithPlainLoopsOnMoreShortRowsThanACacheHolds) {
  Random random(5);
  for (const std::int64_t width : {2, 5, 9}) check_loops(random, 1'000'000 / width, width, nullptr);
}

TEST(RowLoops, AgreeWithPlainLoopsWhenThreadsShareThem) {
  Random random(3);
  ThreadPool pool(3);
  check_loops(random, 20000, 33, &pool);
}

TEST(RowLoops, ExpandAResultThatIsWrittenPastTheCaches) {
  Random random(4);
  ThreadPool pool(2);
  const Tensor table = whole_numbers(random, {100, 48}, DType::float32);
  std::vector<const float*> rows(100);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = table.data<float>() + i * 48;
  const Ids ids = skewed_ids(random, 50000, 100);
  const std::vector<std::uint32_t> inverse(ids.begin(), ids.end());
  const Tensor expected = gather(table, Tensor::from(ids));
  on_every_instruction_set([&] {
    for (const std::int64_t shift : {0, 1}) {
      const Tensor out =
          Tensor::zeros({expected.size() + shift}).slice(0, shift, expected.size() + shift);
      cpu::expand_rows(rows, inverse, 0, 77, 48, out.data<float>(), &pool);
      cpu::expand_rows(rows, inverse, 77, inverse.size(), 48, out.data<float>(), &pool);
      EXPECT_TRUE(same_bits(out.reshape(expected.shape()), expected));
    }
  });
}

TEST(RowLoops, ACheckedCopyIsWholeAndFindsANonFiniteValue) {
  ThreadPool pool(2);
  for (const std::size_t count : {1, 37, 5000, (2 << 20) + 3}) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 1.0F);
    on_every_instruction_set([&] {
      const Tensor out = Tensor::zeros({std::ssize(values)});
      EXPECT_TRUE(cpu::copy_below(values, HUGE_VALF, out.data<float>(), &pool));
      EXPECT_TRUE(out.to_vector<float>() == values);
      for (const std::size_t place : {std::size_t{0}, count / 2, count - 1}) {
        const float was = std::exchange(values[place], place == 0 ? NAN : -INFINITY);
        EXPECT_FALSE(cpu::copy_below(values, HUGE_VALF, out.data<float>(), &pool));
        values[place] = was;
      }
    });
  }
}

TEST(RowLoops, FindANonFiniteValueAtAnyPlace) {
  on_every_instruction_set([] {
    for (std::size_t count = 0; count < 40; ++count) {
      Floats values(count, -std::numeric_limits<float>::max());
      EXPECT_TRUE(cpu::all_finite(values));
      for (float& value : values) {
        for (const float bad : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
          value = bad;
          EXPECT_FALSE(cpu::all_finite(values));
        }
        value = 0;
      }
    }
  });
}

TEST(RowLoops, ASumReportsAnOverflowInAnyGroupHotOrNot) {
  Ids ids(30000);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = i < 10000 ? -1 : std::int64_t(i / 2);
  Grouping grouping;
  grouping.build(ids);
  constexpr std::size_t width = 8;
  ThreadPool pool(3);
  Floats sums(grouping.distinct().size() * width);
  for (const std::size_t at : {0, 10000, 21000, 29998}) {
    Floats values(ids.size() * width, 1);
    values[at * width] = values[(at + 1) * width] = 3e38F;
    EXPECT_FALSE(cpu::sum_groups(values.data(), grouping, width, sums.data(), nullptr));
    EXPECT_FALSE(cpu::sum_groups(values.data(), grouping, width, sums.data(), &pool));
  }
}

}  // namespace
}  // namespace gradsum::test
