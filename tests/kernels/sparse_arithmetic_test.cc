#include <gradsum/kernels/elementwise.h>
#include <gradsum/kernels/sparse.h>

#include <cmath>

#include "core/src/dtypes.h"
#include "tests/kernels/broadcasting.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::int64_t table_rows = 20;
constexpr std::int64_t table_width = 11;

IndexedSlices random_slices(Random& random, DType dtype) {
  return {Tensor::from(skewed_ids(random, 30, table_rows), Shape{5, 6}),
          random_view(random, whole_numbers(random, {5, 6, table_width}, dtype)), table_rows};
}

IndexedSlices column(const Ids& ids, const std::vector<double>& values, DType dtype) {
  return {Tensor::from(ids), Tensor::from(values).astype(dtype)};
}

std::vector<double> doubles(const IndexedSlices& slices) {
  return slices.values().astype(DType::float64).to_vector<double>();
}

TEST(SparseAdd, TakesSlicesOnEitherSideOrBoth) {
  Random random(1);
  for (const DType dtype : all_dtypes) {
    const Tensor dense = whole_numbers(random, {table_rows, table_width}, dtype);
    const IndexedSlices s = random_slices(random, dtype);
    const IndexedSlices t = random_slices(random, dtype);
    const Tensor expected = ExactSum(dense.shape()).add(dense).add(s).rounded(dtype);
    EXPECT_TRUE(same_values(add(dense, s), expected));
    EXPECT_TRUE(same_values(add(s, dense), expected));
    add(s, dense, {.out = dense});
    EXPECT_TRUE(same_values(dense, expected));

    const IndexedSlices sum = add(s, t);
    EXPECT_TRUE(same_bits(sum.ids(), deduplicate(sum).ids()));
    EXPECT_TRUE(same_values(to_dense(sum), ExactSum(dense.shape()).add(s).add(t).rounded(dtype)));
  }
}

TEST(SparseMultiply, ScalesEachRowAndKeepsTheIds) {
  Random random(2);
  for (const DType dtype : all_dtypes) {
    const IndexedSlices slices = random_slices(random, dtype);
    const Tensor scalar = whole_numbers(random, {1, 1, 1, 1}, dtype);
    const Shape shape = slices.values().shape();
    const std::vector<Number> values = numbers(slices.values(), shape);
    const Number factor = numbers(scalar, scalar.shape()).front();
    const IndexedSlices product = multiply(slices, scalar);
    EXPECT_TRUE(same_bits(product.ids(), slices.ids()));
    EXPECT_EQ(product.rows(), table_rows);
    EXPECT_TRUE(same_values(product.values(),
                            plain_sum(Tensor::zeros(shape, dtype), shape,
                                      [&](std::size_t i) { return values[i] * factor; })));
  }
}

TEST(ClipByNorm, DeduplicatesFirst) {
  const IndexedSlices slices = column({0, 0}, {3, 4}, DType::float32);
  const IndexedSlices clipped = clip_by_norm(slices, 3.5);
  EXPECT_THAT(clipped.ids().to_vector<std::int64_t>(), ElementsAre(0));
  EXPECT_THAT(doubles(clipped), ElementsAre(3.5));
  EXPECT_THAT(doubles(slices), ElementsAre(3, 4));
}

TEST(ClipByNorm, ScalesToTheLimitAndLeavesSmallerSlicesAlone) {
  Random random(3);
  for (const DType dtype : all_dtypes) {
    if (is_integer(dtype)) continue;
    const IndexedSlices slices = random_slices(random, dtype);
    const Shape shape{table_rows, table_width};
    const auto exact = numbers(ExactSum(shape).add(slices).rounded(DType::complex128), shape);
    double squares = 0;
    for (const Number value : exact) squares += std::norm(value);
    const double norm = std::sqrt(squares);
    for (const double limit : {1.001 * norm, HUGE_VAL}) {
      EXPECT_TRUE(same_bits(clip_by_norm(slices, limit).values(), deduplicate(slices).values()));
    }
    const std::vector<Number> clipped = numbers(to_dense(clip_by_norm(slices, norm / 3)), shape);
    const double tolerance = is_half(dtype) ? 0x1p-8 : 1e-6;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      ASSERT_LE(std::abs(clipped[i] - exact[i] / 3.0), tolerance * std::abs(exact[i] / 3.0));
    }
  }
}

TEST(ClipByNorm, NeitherOverflowsNorUnderflows) {
  struct Case {
    DType dtype;
    int exponent;
    int clipped_exponent;
  };
  for (const auto [dtype, exponent, clipped_exponent] : {Case{DType::float32, 123, 122},
                                                         {DType::float32, 123, -120},
                                                         {DType::float32, -140, -145},
                                                         {DType::bfloat16, 123, 0},
                                                         {DType::float64, 1019, 1018},
                                                         {DType::float64, 1019, -1000},
                                                         {DType::float64, -1060, -1070}}) {
    const double unit = std::ldexp(1, exponent);
    const double clipped = std::ldexp(1, clipped_exponent);
    // The norm is 35 units, which for the large cases is more than the dtype holds.
    EXPECT_THAT(doubles(clip_by_norm(column({1, 2}, {21 * unit, -28 * unit}, dtype), 35 * clipped)),
                ElementsAre(21 * clipped, -28 * clipped));
  }
  EXPECT_THAT(doubles(clip_by_norm(column({7, 7}, {60'000, 60'000}, DType::float16), 2)),
              ElementsAre(2));
}

TEST(ClipByNorm, TakesZerosAndNoRows) {
  EXPECT_THAT(doubles(clip_by_norm(column({1}, {0}, DType::float32), 0)), ElementsAre(0));
  EXPECT_THAT(doubles(clip_by_norm(column({1}, {5}, DType::float32), 0)), ElementsAre(0));
  EXPECT_THAT(doubles(clip_by_norm(column({}, {}, DType::float32), 1)), ElementsAre());
}

TEST(SparseArithmetic, NamesTheOperationAndWhatCame) {
  const IndexedSlices slices = column({4}, {1}, DType::float32);
  const IndexedSlices outside(slices.ids(), slices.values(), 3);
  const IndexedSlices whole = column({4}, {1}, DType::int32);
  const auto says = [](const char* start, const char* text) {
    return AllOf(StartsWith(start), HasSubstr(text));
  };
  EXPECT_THAT(error_of([&] { add(Tensor::zeros({3}), slices); }), says("add: ", "4"));
  EXPECT_THAT(error_of([&] { add(slices, Tensor{}); }), says("add: ", "absent"));
  EXPECT_THAT(error_of([&] { add(slices, whole); }), says("add: ", "int32"));
  EXPECT_THAT(error_of([&] { multiply(slices, Tensor::zeros({2})); }), says("multiply: ", "(2,)"));
  EXPECT_THAT(error_of([&] { multiply(whole, Tensor::zeros({})); }), says("multiply: ", "int32"));
  EXPECT_THAT(error_of([&] { multiply(outside, Tensor::zeros({})); }), says("multiply: ", "4"));
  EXPECT_THAT(error_of([&] { clip_by_norm(whole, 1); }), says("clip_by_norm: ", "int32"));
  EXPECT_THAT(error_of([&] { clip_by_norm(outside, 1); }), says("clip_by_norm: ", "4"));
  EXPECT_THAT(error_of([&] { clip_by_norm(slices, -1); }), says("clip_by_norm: ", "-1"));
  EXPECT_THAT(error_of([&] { clip_by_norm(slices, NAN); }), says("clip_by_norm: ", "nan"));
  EXPECT_THAT(error_of([] { clip_by_norm(column({0}, {NAN}, DType::float32), 1); }),
              says("clip_by_norm: ", "a NaN"));
  EXPECT_THAT(error_of([] { clip_by_norm(column({0}, {HUGE_VAL}, DType::float64), 1); }),
              says("clip_by_norm: ", "an infinity"));
}

}  // namespace
}  // namespace gradsum::test
