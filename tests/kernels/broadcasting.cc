#include "tests/kernels/broadcasting.h"

#include <numeric>

#include "core/src/dtypes.h"
#include "core/src/layout.h"

namespace gradsum::test {
namespace {

using Pair = std::array<Number, 2>;

Shape with_random_ones(Random& random, Shape shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (below(random, 3) == 0) shape[axis] = 1;
  }
  return shape;
}

Tensor divisors(Random& random, const Shape& shape, DType dtype) {
  const std::array<Number, 6> directions = {{{1, 0}, {-1, 0}, {0, 1}, {0, -1}, {1, 1}, {-1, 1}}};
  const std::int64_t choices = is_complex(dtype) ? 6 : 2;
  std::vector<Number> values(shape.elements());
  for (Number& value : values) {
    value = directions.at(below(random, choices));
    value *= static_cast<double>(1 << below(random, 3));
  }
  return ExactSum(shape).add(Tensor::from(values, shape)).rounded(dtype);
}

}  // namespace

const std::array<Arithmetic, 4> arithmetic = {{
    {"add", add, add_backward, [](Number a, Number b) { return a + b; },
     [](Number, Number) {
       return Pair{1, 1};
     }},
    {"subtract", subtract, subtract_backward, [](Number a, Number b) { return a - b; },
     [](Number, Number) {
       return Pair{1, -1};
     }},
    {"multiply", multiply, multiply_backward, [](Number a, Number b) { return a * b; },
     [](Number a, Number b) {
       return Pair{b, a};
     }},
    {"divide", divide, divide_backward, [](Number a, Number b) { return a / b; },
     [](Number a, Number b) {
       return Pair{1.0 / b, -a / (b * b)};
     }},
}};

std::vector<std::array<Shape, 3>> awkward_shapes() {
  std::vector<std::array<Shape, 3>> cases = {{{{0, 4}, {1, 4}, {0, 4}}},
                                             {{{2, 0, 5}, {5}, {2, 0, 5}}},
                                             {{{8, 1, 6, 1}, {7, 1, 5}, {8, 7, 6, 5}}},
                                             {{{15, 3}, {4, 1, 3}, {4, 15, 3}}},
                                             {{{3, 1}, {3, 0}, {3, 0}}},
                                             {{{2, 3}, {}, {2, 3}}},
                                             {{{1, 1}, {}, {1, 1}}}};
  for (const auto& [a, b, result] : std::vector(cases)) cases.push_back({b, a, result});
  return cases;
}

std::pair<Shape, Shape> random_shapes(Random& random, std::int64_t elements_max) {
  const auto rank = static_cast<int>(below(random, Shape::rank_max + 1));
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(1 + below(random, 3));
  for (int stretched = 0; stretched < 2 && rank > 0; ++stretched) {
    const std::int64_t room = std::max<std::int64_t>(1, elements_max / shape.elements());
    const auto axis = static_cast<int>(rank - 1 - below(random, 1 + below(random, rank)));
    shape[axis] *= 1 + below(random, 1 + below(random, room));
  }
  const auto operand = [&] {
    if (below(random, 3) == 0) return shape;
    const auto dropped = static_cast<int>(below(random, 1 + below(random, rank + 1)));
    return with_random_ones(random, axes(shape, dropped, rank));
  };
  return {operand(), operand()};
}

Tensor random_operand(Random& random, const Shape& shape, DType dtype, bool divisor) {
  const Shape stored = below(random, 5) == 0 ? with_random_ones(random, shape) : shape;
  Tensor values = divisor ? divisors(random, stored, dtype) : whole_numbers(random, stored, dtype);
  if (below(random, 3) > 0) values = random_view(random, values);
  return values.broadcast_to(shape);
}

std::vector<Number> numbers(const Tensor& tensor, const Shape& shape) {
  return tensor.broadcast_to(shape).astype(DType::complex128).to_vector<Number>();
}

Tensor plain_sum(const Tensor& start, const Shape& shape,
                 const std::function<Number(std::size_t)>& term) {
  Ids places(start.size());
  std::iota(places.begin(), places.end(), 0);
  places = Tensor::from(places, start.shape()).broadcast_to(shape).to_vector<std::int64_t>();
  std::vector<Number> sums = numbers(start, start.shape());
  for (std::size_t i = 0; i < places.size(); ++i) sums[places[i]] += term(i);
  return ExactSum(start.shape()).add(Tensor::from(sums, start.shape())).rounded(start.dtype());
}

testing::AssertionResult same_values(const Tensor& actual, const Tensor& expected) {
  const bool equal = actual.shape() == expected.shape() && actual.dtype() == expected.dtype() &&
                     numbers(actual, actual.shape()) == numbers(expected, expected.shape());
  return equal ? testing::AssertionSuccess() : same_bits(actual, expected);
}

}  // namespace gradsum::test
