#include <gradsum/kernels/dot.h>

#include <cmath>
#include <limits>
#include <utility>

#include "tests/kernels/dot/support.h"

namespace gradsum::test {
namespace {

using Shapes = std::pair<Shape, Shape>;

/// The definition of numpy.dot, with the gradients that each of its terms adds to.
struct PlainDot {
  PlainDot(const Tensor& a, const Tensor& b, const Tensor& gradient)
      : result(gradient.size()), of_a(a.size()), of_b(b.size()) {
    const Numbers x = numbers(a);
    const Numbers y = numbers(b);
    const Numbers g = numbers(gradient);
    const bool scalar = a.rank() == 0 || b.rank() == 0;
    const std::int64_t depth = scalar ? 1 : a.shape()[a.rank() - 1];
    const std::int64_t inner = scalar || b.rank() == 1 ? 1 : b.shape()[b.rank() - 1];
    if (depth == 0) return;
    const std::int64_t columns = b.size() / depth;
    for (std::int64_t at = 0; at < gradient.size(); ++at) {
      const std::int64_t column = at % columns;
      for (std::int64_t k = 0; k < depth; ++k) {
        const std::int64_t i = at / columns * depth + k;
        const std::int64_t j = (column / inner * depth + k) * inner + column % inner;
        result[at] += x[i] * y[j];
        of_a[i] += g[at] * std::conj(y[j]);
        of_b[j] += g[at] * std::conj(x[i]);
      }
    }
  }

  Numbers result;
  Numbers of_a;
  Numbers of_b;
};

void expect_plain_results(Random& random, const Shapes& shapes, DType dtype, bool views,
                          ThreadPool* pool = nullptr) {
  SCOPED_TRACE(to_string(shapes.first) + to_string(shapes.second));
  const Tensor a = small_numbers(random, shapes.first, dtype);
  const Tensor b = small_numbers(random, shapes.second, dtype);
  const Tensor gradient = small_numbers(random, dot_shape(a.shape(), b.shape()), dtype);
  const PlainDot plain(a, b, gradient);
  const auto view = [&](const Tensor& t) { return views ? random_view(random, t) : t; };
  const Target result(random, plain.result, gradient, views);
  const Target of_a(random, plain.of_a, a, views);
  const Target of_b(random, plain.of_b, b, views);

  on_every_instruction_set([&] {
    const Tensor out = view(result.before.clone());
    dot(view(a), view(b), {.out = out, .accumulate = result.accumulate, .pool = pool});
    EXPECT_TRUE(same_values(out, result.after));
    const OperandGradients outs{view(of_a.before.clone()), view(of_b.before.clone())};
    dot_backward(view(gradient), view(a), view(b),
                 {.a = {.out = outs.a, .accumulate = of_a.accumulate},
                  .b = {.out = outs.b, .accumulate = of_b.accumulate},
                  .pool = pool});
    EXPECT_TRUE(same_values(outs.a, of_a.after));
    EXPECT_TRUE(same_values(outs.b, of_b.after));
  });
}

const std::vector<std::pair<Shapes, Shape>> numpy_cases = {
    {{{3, 0}, {0, 4}}, {3, 4}},
    {{{3}, {3}}, {}},
    {{{3, 4}, {4, 5}}, {3, 5}},
    {{{}, {}}, {}},
    {{{3, 4, 5}, {}}, {3, 4, 5}},
    {{{}, {3, 4, 5}}, {3, 4, 5}},
    {{{3, 4, 5}, {5}}, {3, 4}},
    {{{3, 4, 5}, {5, 2}}, {3, 4, 2}},
    {{{5}, {5, 2}}, {2}},
    {{{3, 5, 4}, {5, 4, 3}}, {3, 5, 5, 3}},
    {{{3, 4}, {5, 4, 3}}, {3, 5, 3}},
    {{{4}, {5, 4, 3}}, {5, 3}},
    {{{0}, {0}}, {}},
    {{{0, 3}, {3, 4}}, {0, 4}},
    {{{2, 3}, {0, 3, 4}}, {2, 0, 4}},
    {{{2, 3}, {4, 3, 1}}, {2, 4, 1}},
};

TEST(Dot, HasEveryCaseOfNumpyAndOverwritesNan) {
  Random random(1);
  for (const auto& [shapes, result] : numpy_cases) {
    EXPECT_EQ(dot(Tensor::zeros(shapes.first), Tensor::zeros(shapes.second)).shape(), result);
    for (const DType dtype : all_dtypes) expect_plain_results(random, shapes, dtype, false);
  }
}

TEST(Dot, GradientsAgreeWithFiniteDifferences) {
  Random random(2);
  for (const auto& [shapes, result] : numpy_cases) {
    for (const DType dtype : {DType::float32, DType::float64, DType::complex128}) {
      const Tensor a = small_numbers(random, shapes.first, dtype);
      const Tensor b = small_numbers(random, shapes.second, dtype);
      const Tensor gradient = small_numbers(random, result, dtype);
      const OperandGradients found = dot_backward(gradient, a, b);
      const auto of_a = [&](const Tensor& x) { return dot(x, b); };
      const auto of_b = [&](const Tensor& x) { return dot(a, x); };
      EXPECT_TRUE(same_values(found.a, finite_differences(of_a, a, gradient)));
      EXPECT_TRUE(same_values(found.b, finite_differences(of_b, b, gradient)));
    }
  }
}

TEST(Dot, AgreesWithAPlainLoopOverRandomShapesAndViews) {
  Random random(3);
  for (int round = 0; round < 1200; ++round) {
    Shapes shapes;
    for (Shape* shape : {&shapes.first, &shapes.second}) {
      for (auto rank = 1 + below(random, 4); rank > 0; --rank) {
        shape->push_back(below(random, 30) == 0 ? 0 : 1 + below(random, 4));
      }
    }
    shapes.second[std::max(shapes.second.rank() - 2, 0)] = shapes.first[shapes.first.rank() - 1];
    expect_plain_results(random, shapes, all_dtypes.at(round % 8), true);
  }
}

TEST(Dot, IsRightForEveryTailOfEachAxis) {
  Random random(4);
  for (const DType dtype : all_dtypes) {
    for (const std::int64_t size : all_widths()) {
      expect_plain_results(random, {{7, 5}, {5, size}}, dtype, true);
      expect_plain_results(random, {{size}, {size, 1 + size % 5}}, dtype, true);
    }
  }
}

TEST(Dot, IsRightAcrossBlocksAndThreads) {
  Random random(5);
  ThreadPool pool(3);
  const std::vector<Shapes> large = {{{197, 9}, {9, 530}},  {{200, 261}, {261, 37}},
                                     {{150, 2100}, {2100}}, {{2100}, {2100, 150}},
                                     {{3, 21}, {21, 1100}}, {{40, 90}, {2, 90, 200}}};
  for (const DType dtype : all_dtypes) {
    for (const Shapes& shapes : large) expect_plain_results(random, shapes, dtype, true, &pool);
  }
}

TEST(Dot, ReadsBroadcastViewsAndNothingOutsideItsOperands) {
  Random random(6);
  for (const DType dtype : all_dtypes) {
    for (const std::int64_t columns : {1, 3, 19}) {
      const Tensor a = small_numbers(random, {37}, dtype).broadcast_to({7, 37});
      const Tensor b = small_numbers(random, {37, 1}, dtype).broadcast_to({37, columns});
      const Tensor zeros = Tensor::zeros({7, columns}, dtype);
      const Tensor expected = rounded(PlainDot(a, b, zeros).result, zeros);
      on_every_instruction_set([&] {
        EXPECT_TRUE(same_values(dot(a, b), expected));
        for (const bool at_end : {false, true}) {
          const Tensor out = fenced(zeros, at_end);
          EXPECT_TRUE(same_values(dot(fenced(a, at_end), fenced(b, at_end), {out}), expected));
        }
      });
    }
  }
}

TEST(Dot, KeepsIntegersExactAndWraps) {
  const Tensor small = Tensor::from<std::int32_t>({4097});
  EXPECT_EQ(*dot(small, small).data<std::int32_t>(), 16785409);

  const auto check = [&]<class T>(T large) {
    using Unsigned = std::make_unsigned_t<T>;
    const auto expected = static_cast<T>(Unsigned{41} * Unsigned(large) * Unsigned(large));
    const Tensor a = Tensor::from<T>({large}).broadcast_to({7, 41}).clone();
    for (const std::int64_t columns : {1, 20}) {
      const Tensor b = Tensor::from<T>({large}).broadcast_to({41, columns});
      EXPECT_THAT(dot(a, b).to_vector<T>(), testing::Each(expected));
    }
  };
  on_every_instruction_set([&] {
    check(std::int32_t{-2'000'000'011});
    check(std::int64_t{0x7123'4567'89ab'cdef});
  });
}

TEST(Dot, SumsHalvesInFloat32AndRoundsOnce) {
  // Rounded on its own, the product would be 4096, and adding 1 would be lost too.
  const Tensor ones = Tensor::full({4098}, 1, DType::float16);
  const Tensor out = Tensor::full({}, 1, DType::float16);
  dot(ones, ones, {.out = out, .accumulate = true});
  EXPECT_EQ(static_cast<float>(*out.data<Float16>()), 4100);
}

TEST(Dot, KeepsNanAndInfinityToTheirOwnRows) {
  for (const DType dtype : {DType::float16, DType::float32, DType::float64}) {
    const double infinity = std::numeric_limits<double>::infinity();
    const Tensor a = Tensor::from<double>({infinity, 1, std::nan(""), 1, 2, 1}, Shape{3, 2});
    const Tensor out = dot(a.astype(dtype), Tensor::full({2, 5}, 1, dtype)).astype(DType::float64);
    EXPECT_THAT(out.slice(0, 0, 1).to_vector<double>(), testing::Each(infinity));
    EXPECT_THAT(out.slice(0, 1, 2).to_vector<double>(), testing::Each(testing::IsNan()));
    EXPECT_THAT(out.slice(0, 2, 3).to_vector<double>(), testing::Each(3));
  }
}

TEST(Dot, ActsAsIfInputsWereReadFirst) {
  Random random(7);
  for (const DType dtype : all_dtypes) {
    const Tensor values = small_numbers(random, {3, 20, 20}, dtype);
    const auto part = [](const Tensor& all, std::int64_t row) {
      return all.reshape({60, 20}).slice(0, row, row + 20);
    };
    const Tensor product = dot(part(values, 0), part(values, 20));
    const OperandGradients expected =
        dot_backward(part(values, 40), part(values, 0), part(values, 20));
    for (const std::int64_t row : {0, 7, 20, 40}) {
      Tensor all = values.clone();
      EXPECT_TRUE(same_values(dot(part(all, 0), part(all, 20), {part(all, row)}), product));
      all = values.clone();
      const OperandGradients found =
          dot_backward(part(all, 40), part(all, 0), part(all, 20),
                       {.a = {.out = part(all, row)}, .b = {.out = part(all, row < 40 ? 40 : 0)}});
      EXPECT_TRUE(same_values(found.a, expected.a));
      EXPECT_TRUE(same_values(found.b, expected.b));
    }
  }
}

TEST(DotBackward, JoinsBothGradientsOfAValueUsedTwice) {
  const Tensor x = Tensor::from<float>({1, 2, 3});
  const Tensor sum = Tensor::empty({3});
  dot_backward(Tensor::full({}, 5), x, x,
               {.a = {.out = sum}, .b = {.out = sum, .accumulate = true}});
  EXPECT_EQ(sum.to_vector<float>(), (Floats{10, 20, 30}));
}

TEST(DotBackward, LeavesOutAnUnwantedGradient) {
  const Tensor a = Tensor::from<float>({1, 2});
  const Tensor b = Tensor::from<float>({3, 4});
  const OperandGradients only_a = dot_backward(Tensor::full({}, 2), a, b, {.b = {.wanted = false}});
  EXPECT_EQ(only_a.a.to_vector<float>(), (Floats{6, 8}));
  EXPECT_FALSE(only_a.b.defined());
  const OperandGradients only_b = dot_backward(Tensor::full({}, 2), a, b, {.a = {.wanted = false}});
  EXPECT_FALSE(only_b.a.defined());
  EXPECT_EQ(only_b.b.to_vector<float>(), (Floats{2, 4}));
}

TEST(DotShape, AcceptsUnknownSizes) {
  constexpr std::int64_t unknown = Shape::unknown;
  EXPECT_EQ(dot_shape({unknown, 4}, {4, 5}), (Shape{unknown, 5}));
  EXPECT_EQ(dot_shape({3, unknown}, {4, 5}), (Shape{3, 5}));
  EXPECT_EQ(dot_shape({3, 4}, {unknown, unknown, 2}), (Shape{3, unknown, 2}));
  EXPECT_EQ(dot_shape({unknown}, {unknown}), Shape{});
  EXPECT_EQ(dot_shape({}, {unknown, 2}), (Shape{unknown, 2}));
  EXPECT_TRUE(fails_with([] { dot_shape({unknown, 4}, {5, unknown}); }, {"(-1, 4)", "(5, -1)"}));
  EXPECT_TRUE(fails_with([] { dot_shape({-2, 4}, {4}); }, {"dot_shape", "(-2, 4)"}));
  EXPECT_TRUE(fails_with([] { dot_shape({1, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}); }, {"8 axes", "9"}));
}

TEST(Dot, NamesWhatDoesNotFitAndWritesNothing) {
  const auto ones = [](const Shape& shape) { return Tensor::full(shape, 1); };
  const Tensor v = ones({2});
  EXPECT_TRUE(fails_with([&] { dot(ones({4, 5}), ones({2, 3})); }, {"dot", "(4, 5)", "(2, 3)"}));
  EXPECT_TRUE(fails_with([&] { dot(ones({3, 4, 5}), ones({6})); }, {"dot", "(3, 4, 5)", "(6,)"}));
  EXPECT_TRUE(fails_with([&] { dot(v, v.astype(DType::int32)); }, {"dot", "float32", "int32"}));
  EXPECT_TRUE(fails_with([&] { dot(v, {}); }, {"dot", "absent"}));
  EXPECT_TRUE(fails_with([&] { dot(v, v, {v}); }, {"dot", "()", "(2,)"}));
  EXPECT_TRUE(fails_with([&] { dot(v, v, {.accumulate = true}); }, {"dot", "absent"}));
  EXPECT_TRUE(fails_with([&] { dot_backward(v, v, v); }, {"dot_backward", "()", "(2,)"}));

  const BackwardOptions bad_b{.a = {.out = Tensor::zeros({2})}, .b = {.out = ones({3})}};
  EXPECT_TRUE(fails_with([&] { dot_backward(ones({}), v, v, bad_b); }, {"dot_backward", "(3,)"}));
  EXPECT_EQ(bad_b.a.out.to_vector<float>(), (Floats{0, 0}));
}

}  // namespace
}  // namespace gradsum::test
