#include <gradsum/kernels/elementwise.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/src/dtypes.h"
#include "kernels/src/broadcast.h"
#include "tests/kernels/broadcasting.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// start + op(a, b), where `start` has the result's shape.
Tensor plain(const Arithmetic& op, const Tensor& a, const Tensor& b, const Tensor& start) {
  const std::vector<Number> x = numbers(a, start.shape());
  const std::vector<Number> y = numbers(b, start.shape());
  return plain_sum(start, start.shape(), [&](std::size_t i) {
    const Number value = op.value(x[i], y[i]);
    return is_integer(a.dtype()) ? std::trunc(value.real()) : value;
  });
}

Tensor plain(const Arithmetic& op, const Tensor& a, const Tensor& b) {
  return plain(op, a, b, Tensor::zeros(broadcast_shape(a.shape(), b.shape()), a.dtype()));
}

TEST(BroadcastShape, FillsInWhatTheOtherOperandImplies) {
  constexpr std::int64_t unknown = Shape::unknown;
  const std::vector<std::array<Shape, 3>> cases = {{{{unknown, 4}, {3, 1}, {3, 4}}},
                                                   {{{unknown, 4}, {1, 4}, {unknown, 4}}},
                                                   {{{unknown}, {unknown}, {unknown}}},
                                                   {{{unknown}, {2, 0}, {2, 0}}},
                                                   {{{unknown, 1}, {}, {unknown, 1}}}};
  for (const auto& [a, b, result] : cases) {
    EXPECT_EQ(to_string(broadcast_shape(a, b)), to_string(result));
    EXPECT_EQ(to_string(broadcast_shape(b, a)), to_string(result));
  }
  EXPECT_THAT(error_of([] {
                broadcast_shape({unknown, 2}, {5, 3});
              }),
              AllOf(StartsWith("broadcast_shape: "), HasSubstr("(-1, 2) and (5, 3)")));
  EXPECT_THAT(error_of([] { broadcast_shape({-2}, {1}); }), HasSubstr("(-2,) and (1,)"));
}

TEST(Plan, MergesAxesThatBroadcastAlike) {
  const auto merged = [](const Tensor& a, const Tensor& b, const Tensor& out) {
    const Formula<const Tensor*> formula{Rule::add, {&a, &b}, &out};
    return to_string(plan_pass(out.shape(), {&formula, 1}).shape);
  };
  const Tensor full = Tensor::empty({2, 3, 1, 4, 5});
  EXPECT_EQ(merged(full, full, full), "(1, 120)");
  EXPECT_EQ(merged(full, Tensor::empty({1, 1}), full), "(1, 120)");
  EXPECT_EQ(merged(full, Tensor::empty({4, 5}), full), "(6, 20)");
  EXPECT_EQ(merged(full, Tensor::empty({3, 1, 4, 1}), full), "(2, 12, 5)");
  const Tensor turned = Tensor::empty({6, 7}).transpose();
  EXPECT_EQ(merged(turned, turned, turned), "(1, 42)");
}

TEST(Elementwise, BroadcastsAwkwardShapesAsNumPyDoes) {
  Random random(1);
  for (const auto& [a_shape, b_shape, shape] : awkward_shapes()) {
    EXPECT_EQ(to_string(broadcast_shape(a_shape, b_shape)), to_string(shape));
    for (const Arithmetic& op : arithmetic) {
      const Tensor a = random_operand(random, a_shape, DType::float32);
      const Tensor b = random_operand(random, b_shape, DType::float32, true);
      EXPECT_TRUE(same_values(op.forward(a, b, {}), plain(op, a, b, Tensor::zeros(shape))));
    }
  }
}

TEST(Elementwise, AgreesWithAPlainLoopOnRandomShapesAndViews) {
  Random random(2);
  on_every_instruction_set([&] {
    for (int trial = 0; trial < 640; ++trial) {
      const DType dtype = all_dtypes.at(trial % 8);
      const Arithmetic& op = arithmetic.at(trial / 8 % 4);
      const auto [a_shape, b_shape] = random_shapes(random, trial < 480 ? 300 : 20'000);
      SCOPED_TRACE(op.name + to_string(a_shape) + to_string(b_shape));
      const Tensor a = random_operand(random, a_shape, dtype);
      const Tensor b = random_operand(random, b_shape, dtype, op.divides());
      const Tensor expected = plain(op, a, b);
      ASSERT_TRUE(same_values(op.forward(a, b, {}), expected));

      const Tensor out = random_view(random, whole_numbers(random, expected.shape(), dtype));
      const bool accumulate = below(random, 2) == 0;
      const Tensor total = accumulate ? plain(op, a, b, out) : expected;
      EXPECT_EQ(op.forward(a, b, {.out = out, .accumulate = accumulate}).address(), out.address());
      ASSERT_TRUE(same_values(out, total));
    }
  });
}

TEST(Elementwise, StaysInsideRowsOfEveryLengthAlsoInPlace) {
  Random random(3);
  on_every_instruction_set([&] {
    for (const DType dtype : all_dtypes) {
      for (const std::int64_t width : all_widths()) {
        for (const Shape& b_shape : {Shape{width}, Shape{2, 1}}) {
          const Arithmetic& op = arithmetic.at(below(random, 4));
          const bool at_end = below(random, 2) == 0;
          const Tensor a = fenced(whole_numbers(random, {2, width}, dtype), at_end);
          const Tensor b = fenced(random_operand(random, b_shape, dtype, true), at_end);
          const Tensor expected = plain(op, a, b);
          ASSERT_TRUE(same_values(op.forward(a, b, {.out = a}), expected)) << op.name;
        }
      }
    }
  });
}

TEST(Elementwise, RoundsEachFloatOnce) {
  Random random(4);
  on_every_instruction_set([&] {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
      const Tensor a = Tensor::from(random_floats(random, 1003)).astype(dtype);
      const Tensor b = Tensor::from(random_floats(random, 1003)).astype(dtype);
      for (const Arithmetic& op : arithmetic) {
        EXPECT_TRUE(same_values(op.forward(a, b, {}), plain(op, a, b))) << op.name;
      }
    }
  });
}

TEST(Elementwise, LeavesTheNeighboursOfAFloat16SliceUntouched) {
  on_every_instruction_set([] {
    for (const std::int64_t width : all_widths()) {
      const Tensor buffer = Tensor::full({width + 2}, 7, DType::float16);
      const Tensor slice = buffer.slice(0, 1, width + 1);
      add(slice, Tensor::full({width}, 1, DType::float16), {.out = slice});
      Floats expected(width + 2, 8);
      expected.front() = expected.back() = 7;
      ASSERT_EQ(buffer.astype(DType::float32).to_vector<float>(), expected);
    }
  });
}

TEST(Elementwise, ReadsInputsFirstHoweverTheyOverlapTheOutput) {
  Random random(5);
  for (const DType dtype : all_dtypes) {
    const Tensor buffer = whole_numbers(random, {71, 70}, dtype);
    const Tensor out = buffer.slice(0, 1, 71);
    for (const Tensor& input : {out, buffer.slice(0, 0, 70), out.transpose(), out.slice(0, 0, 1),
                                out.slice(1, 3, 4), out.slice(1, 69, -1, -1)}) {
      buffer.copy_from(whole_numbers(random, buffer.shape(), dtype));
      const Tensor expected = plain(arithmetic[2], input, out, out);
      ASSERT_TRUE(same_values(multiply(input, out, {.out = out, .accumulate = true}), expected));
    }
  }
}

TEST(Elementwise, SharesLargeInputsBetweenThreads) {
  Random random(6);
  ThreadPool pool(3);
  const Tensor a = whole_numbers(random, {37, 101, 67}, DType::float32);
  for (const Shape& shape : {Shape{}, Shape{67}, Shape{37, 1, 67}, Shape{101, 1}}) {
    const Tensor b = random_operand(random, shape, DType::float32);
    EXPECT_TRUE(same_values(subtract(b, a, {.pool = &pool}), plain(arithmetic[1], b, a)));
  }
}

TEST(Elementwise, FillsOutputsTooLargeForTheCacheAtAnyAlignment) {
  Random random(7);
  ThreadPool pool(2);
  // Outputs of 8 MiB are prefetched, and those of 32 MiB streamed.
  for (const auto& [rows, width, offset] :
       {std::array{2050, 1024, 4}, {8200, 1024, 4}, {8200, 1024, 1}, {8200, 1028, 0}}) {
    const Floats x = random_floats(random, rows);
    const Floats y = random_floats(random, width);
    Floats expected(offset, 7);
    for (const float first : x) {
      for (const float second : y) expected.push_back(first - second);
    }
    expected.push_back(7);
    const auto end = std::ssize(expected) - 1;
    on_every_instruction_set([&, rows = rows, offset = offset] {
      const Tensor buffer = Tensor::full({end + 1}, 7);
      subtract(Tensor::from(x, Shape{rows, 1}), Tensor::from(y),
               {.out = buffer.slice(0, offset, end).reshape({rows, -1}), .pool = &pool});
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), buffer.data<float>()));
    });
  }
}

template <class T>
class Integers : public testing::Test {};
using IntegerTypes = testing::Types<std::int32_t, std::int64_t>;
TYPED_TEST_SUITE(Integers, IntegerTypes, );

TYPED_TEST(Integers, WrapAndStayExact) {
  using T = TypeParam;
  constexpr T max = std::numeric_limits<T>::max();
  constexpr T min = std::numeric_limits<T>::min();
  const Tensor a = Tensor::from<T>({max, min, max, -7});
  const Tensor b = Tensor::from<T>({1, 1, -2, 2});
  EXPECT_THAT(add(a, b).to_vector<T>(), ElementsAre(min, min + 1, max - 2, -5));
  EXPECT_THAT(subtract(a, b).to_vector<T>(), ElementsAre(max - 1, max, min + 1, -9));
  EXPECT_THAT(multiply(a, b).to_vector<T>(), ElementsAre(max, min, 2, -14));
  EXPECT_THAT(divide(a, b).to_vector<T>(), ElementsAre(max, min, -(max / 2), -3));
}

TYPED_TEST(Integers, RefuseADivisionWithoutAResultBeforeWriting) {
  using T = TypeParam;
  constexpr T min = std::numeric_limits<T>::min();
  ThreadPool pool(2);
  for (const T divisor : {0, -1}) {
    const Tensor a = Tensor::full({1'000'000}, 6, dtype_of<T>());
    const Tensor b = Tensor::full({1'000'000}, -1, dtype_of<T>());
    a.data<T>()[999'999] = min;
    b.data<T>()[999'999] = divisor;
    const Tensor before = a.clone();
    EXPECT_THAT(error_of([&] { divide(a, b, {.out = a, .pool = &pool}); }),
                AllOf(StartsWith("divide: "),
                      HasSubstr(std::to_string(min) + " / " + std::to_string(divisor))));
    EXPECT_TRUE(same_bits(a, before));
  }
  EXPECT_THAT(divide(Tensor::from<T>({min, 5}), Tensor::from<T>({1, -1})).template to_vector<T>(),
              ElementsAre(min, -5));
}

TEST(Divide, FollowsIeeeForFloatsAndKeepsComplexNumbersInRange) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  EXPECT_THAT(divide(Tensor::from<float>({1, -1, 0}), Tensor::zeros({})).to_vector<float>(),
              ElementsAre(infinity, -infinity, testing::IsNan()));
  using Z = std::complex<float>;
  const Tensor a = Tensor::from<Z>({{0x1p100F, 0}, {0x1p-100F, 0}, {1, -1}});
  const Tensor b = Tensor::from<Z>({{0x1p100F, 0x1p100F}, {0, 0x1p-100F}, {0, 0}});
  EXPECT_THAT(divide(a, b).to_vector<Z>(),
              ElementsAre(Z(0.5F, -0.5F), Z(0, -1), Z(infinity, -infinity)));
}

TEST(Elementwise, NamesTheOperationAndWhatCame) {
  const Tensor a = Tensor::zeros({2, 4});
  for (const Arithmetic& op : arithmetic) {
    const auto expect_error = [&](const Tensor& b, const KernelOptions& options, const char* text) {
      EXPECT_THAT(error_of([&] { op.forward(b, a, options); }),
                  AllOf(StartsWith(op.name + std::string(": ")), HasSubstr(text)));
    };
    expect_error(Tensor::zeros({0, 4}), {}, "(0, 4) and (2, 4)");
    expect_error(Tensor::zeros({4}, DType::int32), {}, "int32 and float32");
    expect_error({}, {}, "absent");
    expect_error(a, {.out = Tensor::zeros({4})}, "of shape (4,)");
    expect_error(a, {.out = a.broadcast_to({2, 4})}, "read-only");
    expect_error(a, {.accumulate = true}, "accumulate");
  }
}

}  // namespace
}  // namespace gradsum::test
