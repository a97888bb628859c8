#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <unordered_map>

#include "ps/src/protocol/placement.h"
#include "ps/src/storage/first_values.h"
#include "ps/src/storage/row_index.h"
#include "ps/src/storage/row_store.h"

namespace gradsum::ps {
namespace {

TEST(Placement, PatternedIdsSpreadEvenly) {
  for (const std::int64_t stride : {1LL, 4LL, 1LL << 32, -12LL}) {
    std::array<int, 4> counts{};
    for (std::int64_t i = 0; i < 100'000; ++i) ++counts.at(shard_of(i * stride, 4));
    for (const int count : counts) EXPECT_NEAR(count, 25'000, 750) << "stride " << stride;
  }
}

TEST(Placement, NoTwoIdsOfAShardShareAnArrayEntry) {
  for (int shards = 1; shards <= 7; ++shards) {
    std::set<std::pair<int, int>> places;
    for (int id = 0; id < 1000; ++id) places.emplace(shard_of(id, shards), id / shards);
    EXPECT_EQ(places.size(), 1000U);
  }
}

TEST(Placement, TheShardsCoverAParameterExactlyOnce) {
  for (const std::size_t elements : {0, 1, 4096, 4097, 100'001}) {
    for (int shards = 1; shards <= 5; ++shards) {
      std::vector<int> covered(elements);
      for (int shard = 0; shard < shards; ++shard) {
        const Range range = part_of(elements, 7, shard, shards);
        EXPECT_LE(range.size(), elements / shards + 4096);
        for (std::size_t i = range.begin; i < range.end; ++i) ++covered.at(i);
      }
      EXPECT_EQ(covered, std::vector<int>(elements, 1));
    }
  }
}

TEST(HashIndex, AgreesWithAStandardMapAsItGrows) {
  using Limits = std::numeric_limits<std::int64_t>;
  std::mt19937_64 random(1);
  std::vector<std::int64_t> ids = {0, -1, Limits::min(), Limits::max()};
  for (int i = 0; i < 100'000; ++i)
    ids.push_back(static_cast<std::int64_t>(random() % 80'000) << 32);
  HashIndex index;
  std::unordered_map<std::int64_t, std::uint32_t> model;
  for (std::uint32_t i = 0; i < ids.size() / 2; ++i) {
    ASSERT_EQ(index.insert(ids[i], i + 1), model.emplace(ids[i], i + 1).first->second);
  }
  std::vector<std::uint32_t> slots(ids.size());
  index.find(ids, slots.data());
  for (std::size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(slots[i], model[ids[i]]);
}

TEST(RowStore, RowsKeepTheirValuesAsItGrowsAndAcrossChunks) {
  for (const auto& [floats, count] :
       {std::pair<std::size_t, std::uint32_t>{3'000'000, 20}, {2, 300'000}}) {
    RowStore store(floats);
    for (std::uint32_t i = 0; i < count; ++i) {
      float* row = store.add(i);
      row[0] = row[floats - 1] = static_cast<float>(i);
    }
    for (std::uint32_t i = 0; i < count; ++i) {
      ASSERT_EQ(store.id(i + 1), i);
      ASSERT_EQ(store.row(i + 1)[0] + store.row(i + 1)[floats - 1], static_cast<float>(2 * i));
    }
  }
}

std::vector<float> draw(const Initializer& init, std::uint64_t seed, const char* name,
                        std::int64_t id, std::size_t count = 5, std::size_t first = 0) {
  std::vector<float> row(count);
  FirstValues(init, seed, name).fill(id, row, first);
  return row;
}

TEST(FirstValues, DependOnSeedNameAndIdAndNothingElse) {
  for (const Initializer& init : {Initializer{Uniform{}}, Initializer{Normal{}}}) {
    const std::vector<float> row = draw(init, 1, "a", 7);
    EXPECT_EQ(row, draw(init, 1, "a", 7));
    EXPECT_NE(row, draw(init, 2, "a", 7));
    EXPECT_NE(row, draw(init, 1, "b", 7));
    EXPECT_NE(row, draw(init, 1, "a", 7 + (1LL << 32)));
    EXPECT_EQ(std::vector(row.begin() + 2, row.end()), draw(init, 1, "a", 7, 3, 2));
  }
}

/// The Kolmogorov-Smirnov distance; 0.0044 has a chance of 1 in 1000 for these 200,000 draws.
double distance(const Initializer& init, double (*cumulative)(double)) {
  std::vector<float> all;
  for (int id = 0; id < 40'000; ++id) {
    for (const float value : draw(init, 0, "t", id)) all.push_back(value);
  }
  std::ranges::sort(all);
  double most = 0;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const double share = static_cast<double>(i) / static_cast<double>(all.size());
    most = std::max(most, std::abs(cumulative(all[i]) - share));
  }
  return most;
}

TEST(FirstValues, FollowTheirDistributions) {
  EXPECT_LT(distance(Uniform{-1, 3}, [](double x) { return (x + 1) / 4; }), 0.0044);
  EXPECT_LT(distance(Normal{1, 2}, [](double x) { return std::erfc((1 - x) / std::sqrt(8)) / 2; }),
            0.0044);
}

}  // namespace
}  // namespace gradsum::ps
