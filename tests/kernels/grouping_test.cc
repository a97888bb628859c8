#include "kernels/src/grouping.h"

#include <algorithm>
#include <limits>
#include <set>

#include "tests/kernels/support.h"

namespace gradsum::test {
namespace {

Ids distinct_of(const Grouping& grouping) {
  return {grouping.distinct().begin(), grouping.distinct().end()};
}

/// The inverse and the segments both lead back to `ids`.
void expect_consistent(Grouping& grouping, const Ids& ids) {
  Ids by_inverse;
  for (const std::uint32_t group : grouping.inverse()) {
    by_inverse.push_back(grouping.distinct()[group]);
  }
  ASSERT_EQ(by_inverse, ids);

  const auto [offsets, positions] = grouping.segments();
  ASSERT_EQ(offsets.size(), grouping.distinct().size() + 1);
  Ids by_segments(positions.size(), 42);
  for (std::size_t group = 0; group + 1 < offsets.size(); ++group) {
    const auto members = positions.subspan(offsets[group], offsets[group + 1] - offsets[group]);
    ASSERT_TRUE(std::is_sorted(members.begin(), members.end()));
    for (const std::uint32_t position : members) by_segments[position] = grouping.distinct()[group];
  }
  ASSERT_EQ(by_segments, ids);
}

TEST(Grouping, NumbersIdsByFirstAppearanceAndThenSortsThemWhateverTheirPattern) {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::vector<std::function<std::int64_t(std::int64_t)>> patterns = {
      [](std::int64_t i) { return i; },
      [](std::int64_t i) { return 100 - i; },
      [](std::int64_t i) { return i << 32; },
      [](std::int64_t i) { return ((i % 26) << 48) + i / 26; },
      [](std::int64_t i) { return i % 2 == 0 ? Limits::min() + i : Limits::max() - i / 2; },
      [](std::int64_t i) { return static_cast<std::int64_t>(i * 0x9e3779b97f4a7c15ULL); },
  };
  Random random(1);
  Grouping grouping;
  for (const std::int64_t count : {5000, 0, 1, 2, 17, 255, 700, 20000}) {
    for (const auto& pattern : patterns) {
      Ids ids = skewed_ids(random, count, 4 * count + 1);
      for (std::int64_t& id : ids) id = pattern(id);
      std::set<std::int64_t> seen;
      Ids firsts;
      for (const std::int64_t id : ids) {
        if (seen.insert(id).second) firsts.push_back(id);
      }
      grouping.build(ids);
      ASSERT_EQ(distinct_of(grouping), firsts);
      expect_consistent(grouping, ids);
      grouping.sort();
      ASSERT_EQ(distinct_of(grouping), Ids(seen.begin(), seen.end()));
      expect_consistent(grouping, ids);
    }
  }
}

TEST(Grouping, SortsAnyNumberOfAscendingRuns) {
  Random random(2);
  Grouping grouping;
  for (int runs = 0; runs < 12; ++runs) {
    Ids ids;
    for (int run = 0; run < runs; ++run) {
      Ids part = skewed_ids(random, 1 + below(random, 200), 300);
      std::ranges::sort(part);
      for (const std::int64_t id : part) ids.push_back(id - 100);
    }
    const std::set<std::int64_t> seen(ids.begin(), ids.end());
    grouping.build_sorted(ids);
    ASSERT_EQ(distinct_of(grouping), Ids(seen.begin(), seen.end()));
    expect_consistent(grouping, ids);
  }
}

TEST(Grouping, RenumberingMovesGroupsAndTheirSegments) {
  const Ids ids = {9, -1, 9, 4, -1};
  Grouping grouping;
  grouping.build(ids);
  expect_consistent(grouping, ids);
  grouping.renumber(std::vector<std::uint32_t>{1, 2, 0});
  Grouping moved = std::move(grouping);
  EXPECT_EQ(distinct_of(moved), (Ids{4, 9, -1}));
  expect_consistent(moved, ids);
}

}  // namespace
}  // namespace gradsum::test
