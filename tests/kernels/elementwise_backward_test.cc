#include <gradsum/kernels/elementwise.h>

#include <cmath>

#include "core/src/dtypes.h"
#include "tests/kernels/broadcasting.h"

namespace gradsum::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

struct Problem {
  Arithmetic op;
  Tensor gradient;
  Tensor a;
  Tensor b;

  OperandGradients run(const BackwardOptions& options = {}) const {
    return op.backward(gradient, a, b, options);
  }

  /// The gradient of operand 0 or 1, added to `start` if that is given.
  Tensor plain(std::size_t operand, const Tensor& start = {}) const {
    const Shape& shape = gradient.shape();
    const std::vector<Number> g = numbers(gradient, shape);
    const std::vector<Number> x = numbers(a, shape);
    const std::vector<Number> y = numbers(b, shape);
    const Tensor zeros = Tensor::zeros((operand == 0 ? a : b).shape(), a.dtype());
    return plain_sum(start.defined() ? start : zeros, shape, [&](std::size_t i) {
      return g[i] * std::conj(op.derivatives(x[i], y[i]).at(operand));
    });
  }

  void expect_plain_results(const BackwardOptions& options = {}) const {
    const auto expected = [&](std::size_t operand, const GradientOptions& where) {
      return where.wanted ? plain(operand, where.accumulate ? where.out : Tensor{}) : Tensor{};
    };
    const OperandGradients right{expected(0, options.a), expected(1, options.b)};
    const OperandGradients got = run(options);
    SCOPED_TRACE(op.name + to_string(a.shape()) + to_string(b.shape()));
    EXPECT_TRUE(options.a.wanted ? same_values(got.a, right.a)
                                 : testing::AssertionResult(!got.a.defined()));
    EXPECT_TRUE(options.b.wanted ? same_values(got.b, right.b)
                                 : testing::AssertionResult(!got.b.defined()));
  }
};

/// The gradient is small, so that every float32 sum is exact in any order.
Problem random_problem(Random& random, const Arithmetic& op, const Shape& a, const Shape& b,
                       DType dtype) {
  return {op, random_operand(random, broadcast_shape(a, b), dtype, true),
          random_operand(random, a, dtype, op.divides()), random_operand(random, b, dtype, true)};
}

GradientOptions random_options(Random& random, const Tensor& operand) {
  const std::int64_t kind = below(random, 4);
  if (kind < 2) return {.wanted = kind == 1};
  return {.out = random_view(random, whole_numbers(random, operand.shape(), operand.dtype())),
          .accumulate = kind == 3};
}

Tensor fractions(Random& random, const Shape& shape) {
  return Tensor::from(random_floats(random, shape.elements()), shape);
}

TEST(Backward, GivesEachOperandItsShapeForAwkwardPairs) {
  Random random(1);
  for (const auto& shapes : awkward_shapes()) {
    for (const Arithmetic& op : arithmetic) {
      const Problem problem = random_problem(random, op, shapes[0], shapes[1], DType::float32);
      problem.expect_plain_results({.a = {.out = Tensor::full(shapes[0], NAN)}});
      problem.expect_plain_results({.b = {.out = Tensor::full(shapes[1], 3), .accumulate = true}});
    }
  }
}

TEST(Backward, AgreesWithAPlainLoopOnRandomShapesAndViews) {
  Random random(2);
  on_every_instruction_set([&] {
    for (int trial = 0; trial < 640 && !HasFailure(); ++trial) {
      const DType dtype = all_dtypes.at(trial % 8);
      const Arithmetic& op = arithmetic.at(trial / 8 % 4);
      if (op.divides() && is_integer(dtype)) continue;
      const auto [a, b] = random_shapes(random, trial < 480 ? 300 : 20'000);
      const Problem problem = random_problem(random, op, a, b, dtype);
      problem.expect_plain_results();
      problem.expect_plain_results(
          {.a = random_options(random, problem.a), .b = random_options(random, problem.b)});
    }
  });
}

TEST(Backward, StaysInsideRowsOfEveryLength) {
  Random random(3);
  on_every_instruction_set([&] {
    for (const DType dtype : {DType::float16, DType::float32, DType::float64}) {
      for (const std::int64_t width : all_widths()) {
        for (const Shape& shape : {Shape{width}, Shape{11, 1}}) {
          const Arithmetic& op = arithmetic.at(2 * below(random, 2));
          Problem problem = random_problem(random, op, {11, width}, shape, dtype);
          const bool at_end = below(random, 2) == 0;
          problem.gradient = fenced(problem.gradient, at_end);
          problem.a = fenced(problem.a, at_end);
          problem.expect_plain_results({.b = {.out = fenced(problem.b, at_end)}});
        }
      }
    }
  });
}

/// The derivatives of the real loss sum(re(conj(gradient) * result)) by each real number in
/// `operand`, which is one of the problem's and contiguous.
std::vector<double> finite_differences(const Problem& problem, const Tensor& operand) {
  const Shape& shape = problem.gradient.shape();
  const std::vector<Number> weights = numbers(problem.gradient, shape);
  const auto loss = [&] {
    const std::vector<Number> result = numbers(problem.op.forward(problem.a, problem.b, {}), shape);
    double sum = 0;
    for (std::size_t i = 0; i < result.size(); ++i)
      sum += (std::conj(weights[i]) * result[i]).real();
    return sum;
  };
  constexpr double step = 1e-5;
  std::vector<double> slopes;
  const auto count =
      static_cast<std::size_t>(operand.size()) * (is_complex(operand.dtype()) ? 2 : 1);
  for (double& part : std::span(reinterpret_cast<double*>(operand.address()), count)) {
    const double centre = part;
    part = centre + step;
    const double above = loss();
    part = centre - step;
    slopes.push_back((above - loss()) / (2 * step));
    part = centre;
  }
  return slopes;
}

TEST(Backward, AgreesWithFiniteDifferences) {
  Random random(4);
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = trial % 2 == 0 ? DType::float64 : DType::complex128;
    const auto [a, b] = random_shapes(random, 20);
    Problem problem = random_problem(random, arithmetic.at(trial / 2 % 4), a, b, dtype);
    const auto nudged = [&](const Tensor& operand) {
      const Tensor noise = fractions(random, operand.shape()).astype(dtype);
      return multiply(noise, Tensor::full({}, 0.3, dtype),
                      {.out = operand.clone(), .accumulate = true});
    };
    problem.a = nudged(problem.a);
    problem.b = nudged(problem.b);
    const OperandGradients gradients = problem.run();
    for (const auto& [operand, gradient] :
         {std::pair{problem.a, gradients.a}, std::pair{problem.b, gradients.b}}) {
      const auto* part = reinterpret_cast<const double*>(gradient.address());
      for (const double slope : finite_differences(problem, operand)) {
        ASSERT_NEAR(*part++, slope, 1e-4 + 1e-6 * std::abs(slope)) << problem.op.name;
      }
    }
  }
}

TEST(Backward, MayWriteOverTheGradientOrAnOperand) {
  Random random(5);
  const Shape full{90, 50};
  for (const Arithmetic& op : arithmetic) {
    for (const Shape& b_shape : {full, Shape{50}, Shape{90, 1}}) {
      for (int a_choice = 0; a_choice < 3; ++a_choice) {
        for (int b_choice = 0; b_choice < 3; ++b_choice) {
          if (a_choice == b_choice) continue;
          Problem problem = random_problem(random, op, full, b_shape, DType::float32);
          problem = {op, problem.gradient.clone(), problem.a.clone(), problem.b.clone()};
          const auto out = [&](int choice, const Shape& shape) {
            const Tensor host = std::array{problem.gradient, problem.a, problem.b}.at(choice);
            if (host.size() < shape.elements()) return Tensor{};
            return host.reshape({-1}).slice(0, 0, shape.elements()).reshape(shape);
          };
          problem.expect_plain_results(
              {.a = {.out = out(a_choice, full)}, .b = {.out = out(b_choice, b_shape)}});
        }
      }
    }
  }
}

TEST(Backward, AddsBothGradientsOfASquareIntoOneTensor) {
  const Tensor x = Tensor::from<float>({1, 2, 3});
  const Tensor out = Tensor::full({3}, NAN);
  multiply_backward(Tensor::full({3}, 10), x, x,
                    {.a = {.out = out}, .b = {.out = out, .accumulate = true}});
  EXPECT_THAT(out.to_vector<float>(), ElementsAre(20, 40, 60));
}

TEST(Backward, KeepsTheErrorOfLongSumsSmall) {
  const auto sum_to = [](const Tensor& terms, const Shape& shape) {
    const Tensor operand = Tensor::empty(shape, terms.dtype());
    return add_backward(terms, operand, terms, {.b = {.wanted = false}}).a;
  };
  const auto repeated = [](double value, const Shape& shape, DType dtype = DType::float32) {
    return Tensor::full({}, value, dtype).broadcast_to(shape);
  };
  EXPECT_THAT(sum_to(repeated(1, {20'000'000}), {}).to_vector<float>(), ElementsAre(2e7F));
  for (const auto& [shape, kept] : std::vector<std::pair<Shape, Shape>>{
           {{4'000'000}, {}}, {{1'000'000, 4}, {4}}, {{200'000, 3, 5}, {3, 1}}}) {
    const auto exact = static_cast<float>(0.1F * static_cast<double>(shape.elements()) /
                                          static_cast<double>(kept.elements()));
    EXPECT_THAT(sum_to(Tensor::full(shape, 0.1), kept).to_vector<float>(),
                Each(testing::FloatNear(exact, 1e-6F * exact)));
  }
  // A sum kept in 16 bits would stop at 2048, or at 256.
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    EXPECT_TRUE(
        same_bits(sum_to(repeated(1, {40'960, 3}, dtype), {3}), repeated(40'960, {3}, dtype)));
  }
}

/// Between them: many groups, groups of many pieces, and both gradients summed.
const std::vector<std::pair<Shape, Shape>> large_shapes = {
    {{300'007}, {}},           {{9001, 37}, {37}},    {{9001, 37}, {9001, 1}},
    {{301, 9, 111}, {9, 1}},   {{301, 2100}, {2100}}, {{131, 39, 64}, {131, 1, 64}},
    {{601, 1, 5}, {1, 131, 5}}};

TEST(Backward, SharesLargeSumsBetweenThreads) {
  Random random(6);
  ThreadPool pool(3);
  for (const auto& [a, b] : large_shapes) {
    for (const DType dtype : {DType::bfloat16, DType::int64}) {
      random_problem(random, arithmetic[2], a, b, dtype).expect_plain_results({.pool = &pool});
    }
  }
}

TEST(Backward, GivesTheSameBitsForAnyThreadCountAndInstructionSet) {
  Random random(7);
  ThreadPool two(2);
  ThreadPool five(5);
  for (const auto& [a, b] : large_shapes) {
    const Problem problem{arithmetic[2], fractions(random, broadcast_shape(a, b)),
                          fractions(random, a), fractions(random, b)};
    const OperandGradients alone = problem.run();
    on_every_instruction_set([&] {
      for (ThreadPool* pool : {&two, &five}) {
        const OperandGradients shared = problem.run({.pool = pool});
        EXPECT_TRUE(same_bits(shared.a, alone.a));
        EXPECT_TRUE(same_bits(shared.b, alone.b));
      }
    });
  }
}

TEST(Backward, NamesTheOperationAndWritesNothingAfterAMistake) {
  const Tensor a = Tensor::full({2, 3}, 1);
  const Tensor b = Tensor::full({3}, 1);
  const Tensor out = Tensor::zeros({2, 3});
  for (const Arithmetic& op : arithmetic) {
    const auto expect_error = [&](const Tensor& gradient, const Tensor& b_out, const char* text) {
      EXPECT_THAT(
          error_of([&] { op.backward(gradient, a, b, {.a = {.out = out}, .b = {.out = b_out}}); }),
          AllOf(StartsWith(op.name + std::string("_backward: ")), HasSubstr(text)));
    };
    expect_error(b, {}, "of shape (2, 3), got float32 of shape (3,)");
    expect_error(a.astype(DType::float64), {}, "got float64");
    expect_error({}, {}, "absent");
    expect_error(a, a, "of shape (3,), got float32 of shape (2, 3)");
  }
  EXPECT_THAT(out.to_vector<float>(), Each(0));
  const Tensor whole = a.astype(DType::int32);
  EXPECT_THAT(error_of([&] { divide_backward(whole, whole, whole); }),
              AllOf(StartsWith("divide_backward: "), HasSubstr("int32")));
}

}  // namespace
}  // namespace gradsum::test
