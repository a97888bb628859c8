#include <gradsum/kernels/pooled.h>
#include <gradsum/kernels/sparse.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/src/dtypes.h"
#include "tests/kernels/dot/support.h"

namespace gradsum::test {
namespace {

constexpr std::int64_t table_rows = 9;

/// Calls visit(bag, id, factor) for each id, with the factor that its row gets in its bag.
template <class Visit>
void for_each_id(const Bags& bags, const Visit& visit) {
  const Ids ids = bags.ids.astype(DType::int64).to_vector<std::int64_t>();
  Ids bounds = bags.offsets.astype(DType::int64).to_vector<std::int64_t>();
  bounds.push_back(bags.ids.size());
  const Numbers weights = bags.weights.defined() ? numbers(bags.weights) : Numbers(ids.size(), 1);
  for (std::int64_t bag = 0; bag < bags.offsets.size(); ++bag) {
    const std::int64_t divisor = bags.pooling == Pooling::mean ? bounds[bag + 1] - bounds[bag] : 1;
    for (std::int64_t at = bounds[bag]; at < bounds[bag + 1]; ++at) {
      visit(bag, ids[at], weights[at] / static_cast<double>(divisor));
    }
  }
}

/// For a mean, sizes are powers of two, which divide exactly.
Bags random_bags(Random& random, DType dtype, Pooling pooling, bool weighted) {
  Ids offsets;
  std::int64_t count = 0;
  for (auto bag = below(random, 7); bag > 0; --bag) {
    offsets.push_back(count);
    const std::int64_t bound = std::int64_t{1} << below(random, 8);
    count += pooling == Pooling::mean ? bound / 2 : below(random, bound);
  }
  const auto indices = [&](const Ids& values) {
    const DType index = below(random, 2) == 0 ? DType::int32 : DType::int64;
    return random_view(random, Tensor::from(values).astype(index));
  };
  return {indices(skewed_ids(random, count, table_rows)), indices(offsets),
          weighted ? random_view(random, small_numbers(random, {count}, dtype)) : Tensor(),
          pooling};
}

void expect_plain_results(Random& random, const Tensor& table, const Bags& bags) {
  const std::int64_t width = table.size() / table_rows;
  Shape shape = table.shape();
  shape[0] = bags.offsets.size();
  const Tensor gradient = small_numbers(random, shape, table.dtype());
  const Numbers rows = numbers(table);
  const Numbers slopes = numbers(gradient);
  Numbers pooled(slopes.size());
  Numbers of_table(rows.size());
  std::set<std::int64_t> distinct;
  for_each_id(bags, [&](std::int64_t bag, std::int64_t id, std::complex<double> factor) {
    distinct.insert(id);
    for (std::int64_t i = 0; i < width; ++i) {
      pooled[bag * width + i] += factor * rows[id * width + i];
      of_table[id * width + i] += std::conj(factor) * slopes[bag * width + i];
    }
  });
  const Target target(random, pooled, gradient, true);

  on_every_instruction_set([&] {
    const Tensor out = random_view(random, target.before);
    pooled_lookup(random_view(random, table), bags, {out, target.accumulate});
    EXPECT_TRUE(same_values(out, target.after));
    const IndexedSlices found =
        pooled_lookup_backward(random_view(random, gradient), bags, table_rows);
    EXPECT_EQ(found.ids().to_vector<std::int64_t>(), Ids(distinct.begin(), distinct.end()));
    EXPECT_TRUE(same_values(to_dense(found), rounded(of_table, table)));
  });
}

TEST(PooledLookup, AgreesWithAPlainLoopForEveryDtypeAndWidth) {
  Random random(1);
  for (const DType dtype : all_dtypes) {
    std::vector<Shape> shapes = {{table_rows}, {table_rows, 0}, {table_rows, 2, 3}};
    for (const std::int64_t width : all_widths()) shapes.push_back({table_rows, width});
    for (const Shape& shape : shapes) {
      SCOPED_TRACE(to_string(shape));
      const bool mean = !is_integer(dtype) && below(random, 2) == 0;
      const Bags bags =
          random_bags(random, dtype, mean ? Pooling::mean : Pooling::sum, below(random, 2) == 0);
      expect_plain_results(random, small_numbers(random, shape, dtype), bags);
    }
  }
}

TEST(PooledLookup, GradientAgreesWithFiniteDifferences) {
  Random random(2);
  for (int round = 0; round < 24; ++round) {
    const DType dtype = round % 2 == 0 ? DType::float64 : DType::complex128;
    const Bags bags =
        random_bags(random, dtype, round % 4 < 2 ? Pooling::sum : Pooling::mean, round % 8 < 4);
    const Tensor table = small_numbers(random, {table_rows, 2}, dtype);
    const Tensor gradient = small_numbers(random, {bags.offsets.size(), 2}, dtype);
    const auto lookup = [&](const Tensor& x) { return pooled_lookup(x, bags); };
    EXPECT_TRUE(same_values(to_dense(pooled_lookup_backward(gradient, bags, table_rows)),
                            finite_differences(lookup, table, gradient)));
  }
}

TEST(PooledLookup, GivesZerosForEmptyBagsAndDividesAMeanByTheCount) {
  const Tensor table = Tensor::from<float>({1, 2, 9});
  const Bags bags{.ids = Tensor::from<std::int64_t>({0, 1, 2}),
                  .offsets = Tensor::from<std::int64_t>({0, 0, 3, 3}),
                  .pooling = Pooling::mean};
  EXPECT_EQ(pooled_lookup(table, bags).to_vector<float>(), (Floats{0, 4, 0, 0}));
  EXPECT_THAT(pooled_lookup(table.astype(DType::int32), bags).to_vector<std::int32_t>(),
              testing::ElementsAre(0, 4, 0, 0));
  // The sum is beyond float16, and the mean is not.
  const Tensor large = Tensor::full({3}, 30000, DType::float16);
  EXPECT_EQ(pooled_lookup(large, bags).astype(DType::float32).to_vector<float>(),
            (Floats{0, 30000, 0, 0}));
}

TEST(PooledLookup, SumsALongBagInBlocks) {
  // Added one by one, these are off by about 900.
  constexpr std::int64_t count = 1'000'000;
  const Tensor tenth = Tensor::full({1}, 0.1);
  Bags bags{Tensor::zeros({count}, DType::int64), Tensor::from<std::int64_t>({0})};
  EXPECT_NEAR(*pooled_lookup(tenth, bags).data<float>(), 100'000, 0.1);
  bags.weights = Tensor::full({count}, 2);
  EXPECT_NEAR(*pooled_lookup(tenth, bags).data<float>(), 200'000, 0.2);
  EXPECT_NEAR(*pooled_lookup_backward(tenth, bags).values().data<float>(), 200'000, 0.2);
}

TEST(PooledLookup, HasTheSameBitsOnAnyThreadsAndInstructionSet) {
  Random random(3);
  ThreadPool pool(3);
  Ids offsets = {0};
  while (offsets.back() < 20'000) offsets.push_back(offsets.back() + below(random, 40));
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    const Tensor table = fractions(random, {table_rows, 20}, dtype);
    const Bags bags{Tensor::from(skewed_ids(random, 40'000, table_rows)), Tensor::from(offsets),
                    fractions(random, {40'000}, dtype), Pooling::mean};
    const Tensor pooled = pooled_lookup(table, bags);
    const Tensor gradient = pooled_lookup_backward(pooled, bags).values();
    on_every_instruction_set([&] {
      EXPECT_TRUE(same_bits(pooled_lookup(table, bags, {.pool = &pool}), pooled));
      EXPECT_TRUE(same_bits(pooled_lookup_backward(pooled, bags, {}, &pool).values(), gradient));
    });
  }
}

TEST(PooledLookup, MayWriteOverItsInputs) {
  for (int input = 0; input < 3; ++input) {
    const Tensor table = Tensor::from<std::int64_t>({10, 20, 30});
    const Bags bags{Tensor::from<std::int64_t>({2, 0, 1}), Tensor::from<std::int64_t>({0, 0, 1}),
                    Tensor::from<std::int64_t>({1, 2, 3})};
    const Tensor out = std::array{table, bags.ids, bags.weights}.at(input);
    EXPECT_EQ(pooled_lookup(table, bags, {out}).to_vector<std::int64_t>(), (Ids{0, 30, 80}));
  }
}

TEST(PooledLookupBackward, TakesAnyIdIfTheHeightIsUnknown) {
  const Ids ids = {-5, (std::int64_t{1} << 53) + 1};
  const IndexedSlices found = pooled_lookup_backward(
      Tensor::from<float>({1, 2}), {Tensor::from(ids), Tensor::from<std::int64_t>({0, 1})});
  EXPECT_EQ(found.ids().to_vector<std::int64_t>(), ids);
  EXPECT_EQ(found.values().to_vector<float>(), (Floats{1, 2}));
  EXPECT_FALSE(found.rows());
}

TEST(PooledLookup, NamesWhatIsWrongAndWritesNothing) {
  const Tensor table = Tensor::full({3, 1}, 1);
  const Tensor out = Tensor::full({2, 1}, 7);
  const auto list = [](const Ids& values) { return Tensor::from(values); };
  const Tensor two = list({0, 1});
  const std::vector<std::pair<Bags, const char*>> cases = {
      {{list({0, 3}), two}, "id 3"},
      {{list({0, -1}), two}, "id -1"},
      {{two, list({1, 2})}, "first offset to be 0, got 1"},
      {{two, list({0, 3})}, "[0, 2], got 3"},
      {{two, list({0, 2, 1})}, "[2, 2], got 1"},
      {{two, list({})}, "got none"},
      {{two, {}}, "absent"},
      {{two.reshape({1, 2}), two}, "(1, 2)"},
      {{two, two.astype(DType::float32)}, "got float32"},
      {{two, two, Tensor::zeros({3})}, "(3,)"},
      {{two, two, two}, "got int64"},
      {{two, list({0})}, "(2, 1)"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with([&] { pooled_lookup(table, bad.first, {out}); },
                           {"pooled_lookup:", bad.second}));
    EXPECT_TRUE(fails_with([&] { pooled_lookup_backward(out, bad.first, 3); },
                           {"pooled_lookup_backward:", bad.second}));
  }
  EXPECT_EQ(out.to_vector<float>(), (Floats{7, 7}));
  EXPECT_TRUE(fails_with([&] { pooled_lookup(Tensor::zeros({}), {two, two}); }, {"shape ()"}));
  const Bags mean{two, two, {}, Pooling::mean};
  EXPECT_TRUE(fails_with([&] { pooled_lookup_backward(two, mean); }, {"mean", "int64"}));
}

}  // namespace
}  // namespace gradsum::test
