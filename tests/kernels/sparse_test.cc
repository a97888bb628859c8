#include <gradsum/kernels/sparse.h>

#include <algorithm>
#include <set>

#include "core/src/layout.h"
#include "tests/kernels/support.h"

namespace gradsum::test {
namespace {

/// Calls `check` with slices of every dtype and many shapes and layouts, and a table that they fit.
void for_many_slices(
    const std::function<void(Random&, const IndexedSlices&, const Tensor&)>& check) {
  std::vector<Shape> row_shapes = {{}, {0}, {2, 3}, {3, 1, 5}};
  for (const std::int64_t width : all_widths()) row_shapes.push_back({width});
  const std::vector<Shape> id_shapes = {{}, {0}, {2, 0}, {1}, {9}, {4, 5}, {2, 3, 2}, {110}};
  Random random(4);
  on_every_instruction_set([&] {
    for (const DType dtype : all_dtypes) {
      for (const Shape& row : row_shapes) {
        const Shape& shape = id_shapes[random() % id_shapes.size()];
        const std::int64_t rows = 1 + below(random, 12);
        const Tensor ids = Tensor::from(skewed_ids(random, shape.elements(), rows), shape);
        const Tensor values = whole_numbers(random, join(shape, row), dtype);
        check(random, {random_view(random, ids), random_view(random, values), rows},
              random_view(random, whole_numbers(random, join({rows}, row), dtype)));
      }
    }
  });
}

Tensor plain_gather(const Tensor& table, const Tensor& ids) {
  const Shape row = axes(table.shape(), 1, table.rank());
  const Tensor out = Tensor::empty(join({ids.size()}, row), table.dtype());
  std::int64_t at = 0;
  for (const std::int64_t id : ids.to_vector<std::int64_t>()) {
    out.slice(0, at, at + 1).copy_from(table.slice(0, id, id + 1));
    ++at;
  }
  return out.reshape(join(ids.shape(), row));
}

IndexedSlices scalars(const Ids& ids, const Floats& values, std::optional<std::int64_t> rows = {}) {
  return {Tensor::from(ids), Tensor::from(values), rows};
}

TEST(Deduplicate, AgreesWithAPlainLoop) {
  for_many_slices([](Random&, const IndexedSlices& slices, const Tensor& table) {
    const auto [result, inverse] = deduplicate_with_inverse(slices);
    const Ids ids = slices.ids().to_vector<std::int64_t>();
    const std::set<std::int64_t> distinct(ids.begin(), ids.end());
    ASSERT_TRUE(same_bits(result.ids(), Tensor::from(Ids(distinct.begin(), distinct.end()))));
    const Tensor sums = ExactSum(table.shape()).add(slices).rounded(table.dtype());
    EXPECT_TRUE(same_bits(result.values(), plain_gather(sums, result.ids())));
    EXPECT_TRUE(same_bits(plain_gather(result.ids(), inverse), slices.ids()));
    EXPECT_EQ(result.rows(), slices.rows());
  });
}

TEST(Deduplicate, KeepsIdsApartThatAFloatOrAnInt32WouldMerge) {
  const std::int64_t big = (std::int64_t{1} << 53) + 1;
  const std::int64_t high = (std::int64_t{1} << 32) + 5;
  const IndexedSlices result =
      deduplicate(scalars({16777216, 16777217, high, 5, big, -big}, {1, 2, 3, 4, 7, 8}));
  EXPECT_EQ(result.ids().to_vector<std::int64_t>(), (Ids{-big, 5, 16777216, 16777217, high, big}));
  EXPECT_EQ(result.values().to_vector<float>(), (Floats{8, 4, 1, 2, 3, 7}));
}

TEST(Deduplicate, CountsTwentyMillionOnesExactly) {
  const Shape shape = {20'000'000};
  const IndexedSlices ones(Tensor::zeros(shape, DType::int64), Tensor::full(shape, 1));
  EXPECT_EQ(deduplicate(ones).values().to_vector<float>(), Floats{20'000'000});
}

TEST(Deduplicate, CopiesALoneRowBitForBit) {
  Random random(5);
  on_every_instruction_set([&] {
    // Negative zeros and signalling NaNs of each float type, which an addition would change.
    Ids words = {INT64_MIN, 0x7ff0000000000001, 0x7f80000180000000, 0x7c017f8180008000};
    while (words.size() < 18) words.push_back(static_cast<std::int64_t>(random()));
    for (const DType dtype : all_dtypes) {
      const auto width = static_cast<std::int64_t>(words.size() * 8 / element_bytes(dtype));
      const Tensor row = Tensor::borrow(words.data(), {1, width}, dtype, {});
      EXPECT_TRUE(same_bits(deduplicate({Tensor::from(Ids{3}), row}).values(), row));
    }
  });
}

TEST(SparseSums, AreRightForGroupsOnEitherSideOfEachBlockSize) {
  Ids ids;
  std::int64_t rows = 0;
  for (const int count : {31, 32, 33, 64, 65, 8191, 8192, 8193, 1, 16384, 16385, 2}) {
    ids.insert(ids.end(), count, rows++);
  }
  Random random(6);
  std::shuffle(ids.begin(), ids.end(), random);
  for (const DType dtype : all_dtypes) {
    const IndexedSlices slices(Tensor::from(ids),
                               whole_numbers(random, {std::ssize(ids), 3}, dtype), rows);
    const Tensor table = whole_numbers(random, {rows, 3}, dtype);
    ExactSum sum(table.shape());
    EXPECT_TRUE(same_bits(deduplicate(slices).values(), sum.add(slices).rounded(dtype)));
    EXPECT_TRUE(same_bits(to_dense(slices), sum.rounded(dtype)));
    sum.add(table);
    oneside_add(slices, table);
    EXPECT_TRUE(same_bits(table, sum.rounded(dtype)));
  }
}

TEST(SparseSums, HaveTheSameBitsForAnyThreadCountAndInstructionSet) {
  Random random(7);
  Ids ids = skewed_ids(random, 90000, 5000);
  for (std::size_t i = 0; i < ids.size(); i += 2) ids[i] = 77;
  const Tensor values = Tensor::from(random_floats(random, ids.size() * 9), Shape{90000, 9});
  const IndexedSlices slices(Tensor::from(ids), values, 5000);
  const IndexedSlices alone = deduplicate(slices);
  on_every_instruction_set([&] {
    for (const int threads : {1, 2, 5}) {
      ThreadPool pool(threads);
      EXPECT_TRUE(same_bits(deduplicate(slices, &pool).values(), alone.values()));
      const Tensor table = Tensor::zeros({5000, 9});
      oneside_add(slices, table, &pool);
      EXPECT_TRUE(same_bits(gather(table, alone.ids(), {.pool = &pool}), alone.values()));
    }
  });
}

TEST(OnesideAdd, AgreesWithAPlainLoop) {
  for_many_slices([](Random&, const IndexedSlices& slices, const Tensor& table) {
    const Tensor expected = ExactSum(table.shape()).add(table).add(slices).rounded(table.dtype());
    oneside_add(slices, table);
    EXPECT_TRUE(same_bits(table, expected));
  });
}

TEST(OnesideAdd, ReadsValuesAndIdsThatLieInTheTableBeforeItWrites) {
  const Tensor table = Tensor::from(Ids{1, 2, 0});
  oneside_add({table, table}, table);
  EXPECT_EQ(table.to_vector<std::int64_t>(), (Ids{1, 3, 2}));
}

TEST(OnesideAdd, LeavesTheNeighboursOfAFloat16ViewUntouched) {
  on_every_instruction_set([] {
    for (const std::int64_t width : all_widths()) {
      const Tensor buffer = Tensor::full({width + 2}, 5, DType::float16);
      oneside_add({Tensor::from(Ids{0, 0}), Tensor::full({2, width}, 1, DType::float16)},
                  buffer.slice(0, 1, width + 1).reshape({1, width}));
      Floats expected(width + 2, 7);
      expected.front() = expected.back() = 5;
      EXPECT_EQ(buffer.astype(DType::float32).to_vector<float>(), expected);
    }
  });
}

TEST(OnesideAdd, RefusesWhatDoesNotFitAndChangesNothing) {
  const Tensor table = Tensor::zeros({10});
  const auto error = [&](const IndexedSlices& slices) {
    return error_of([&] { oneside_add(slices, table); });
  };
  EXPECT_EQ(error(scalars({3, 10}, {1, 1})), "oneside_add: expected ids in [0, 10), got id 10");
  EXPECT_EQ(error(scalars({3, -1}, {1, 1})), "oneside_add: expected ids in [0, 10), got id -1");
  EXPECT_EQ(error(scalars({3}, {1}, 11)),
            "oneside_add: expected slices of a tensor with 10 rows, got 11 rows");
  EXPECT_EQ(error({Tensor::from(Ids{3}), Tensor::from(Ids{1})}),
            "oneside_add: expected slices of float32, got int64");
  EXPECT_EQ(error({Tensor::from(Ids{3}), Tensor::full({1, 2}, 1)}),
            "oneside_add: expected the rows of a tensor of shape (10,), got slices with rows of "
            "shape (2,)");
  EXPECT_THAT(error_of([&] { oneside_add(scalars({3}, {1}), table.broadcast_to({10})); }),
              testing::HasSubstr("read-only"));
  EXPECT_EQ(table.to_vector<float>(), Floats(10, 0));
}

TEST(Gather, AgreesWithAPlainLoop) {
  for_many_slices([](Random& random, const IndexedSlices& slices, const Tensor& table) {
    const Tensor rows = plain_gather(table, slices.ids());
    EXPECT_TRUE(same_bits(gather(table, slices.ids().astype(DType::int32)), rows));
    const Tensor out = random_view(random, slices.values());
    gather(table, slices.ids(), {.out = out, .accumulate = true});
    EXPECT_TRUE(same_bits(
        out, ExactSum(out.shape()).add(slices.values()).add(rows).rounded(table.dtype())));
    gather(table, slices.ids(), {.out = out});
    EXPECT_TRUE(same_bits(out, rows));
  });
}

TEST(Gather, MayWriteOverItsTableOrItsIds) {
  const Tensor table = Tensor::from(Ids{10, 20, 30});
  const Tensor ids = Tensor::from(Ids{2, 0, 1, 0});
  gather(table, ids.slice(0, 0, 3), {.out = table});
  EXPECT_EQ(table.to_vector<std::int64_t>(), (Ids{30, 10, 20}));
  gather(table, ids.slice(0, 0, 3), {.out = ids.slice(0, 1, 4)});
  EXPECT_EQ(ids.to_vector<std::int64_t>(), (Ids{2, 20, 30, 10}));
}

TEST(ToDense, AgreesWithAPlainLoop) {
  for_many_slices([](Random&, const IndexedSlices& slices, const Tensor& table) {
    const Tensor dense = ExactSum(table.shape()).add(slices).rounded(table.dtype());
    EXPECT_TRUE(same_bits(to_dense(slices), dense));
    const Tensor total = ExactSum(table.shape()).add(table).add(slices).rounded(table.dtype());
    EXPECT_TRUE(same_bits(to_dense(slices, {.out = table, .accumulate = true}), total));
    to_dense({slices.ids(), slices.values()}, {.out = table});
    EXPECT_TRUE(same_bits(table, dense));
  });
}

TEST(SparseKernels, NameWhatIsWrong) {
  const Tensor table = Tensor::zeros({4});
  EXPECT_EQ(error_of([] { deduplicate(scalars({4}, {1}, 4)); }),
            "deduplicate: expected ids in [0, 4), got id 4");
  EXPECT_EQ(error_of([] { to_dense(scalars({4}, {1})); }),
            "to_dense: expected the height from the slices' rows or from out, got neither");
  EXPECT_EQ(error_of([&] { to_dense(scalars({4}, {1}), {.out = table}); }),
            "to_dense: expected ids in [0, 4), got id 4");
  EXPECT_EQ(error_of([&] { gather(table, Tensor::from(Ids{-1})); }),
            "gather: expected ids in [0, 4), got id -1");
  EXPECT_EQ(error_of([&] { gather(table, table); }),
            "gather: expected int32 or int64 ids, got float32");
  EXPECT_EQ(error_of([] { gather(Tensor::zeros({}), Tensor::from(Ids{0})); }),
            "gather: expected a table with rows, got shape ()");
  EXPECT_EQ(error_of([&] { gather(table, Tensor::from(Ids{0}), {.out = table}); }),
            "gather: expected out to be float32 of shape (1,), got float32 of shape (4,)");
}

}  // namespace
}  // namespace gradsum::test
