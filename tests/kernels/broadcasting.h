#pragma once

#include <gradsum/kernels/elementwise.h>

#include <array>
#include <complex>
#include <functional>
#include <utility>

#include "tests/kernels/support.h"

// What the tests of the elementwise kernels and of their backward passes share.

namespace gradsum::test {

using Number = std::complex<double>;

struct Arithmetic {
  const char* name;
  Tensor (*forward)(const Tensor&, const Tensor&, const KernelOptions&);
  OperandGradients (*backward)(const Tensor&, const Tensor&, const Tensor&, const BackwardOptions&);
  Number (*value)(Number a, Number b);
  /// By a and by b.
  std::array<Number, 2> (*derivatives)(Number a, Number b);

  bool divides() const { return forward == &divide; }
};

/// add, subtract, multiply and divide.
extern const std::array<Arithmetic, 4> arithmetic;

/// Pairs that are known to trip up libraries, each in both orders, with the result's shape last.
std::vector<std::array<Shape, 3>> awkward_shapes();
/// Two shapes of up to rank 8 that broadcast to about `elements_max` elements or fewer.
std::pair<Shape, Shape> random_shapes(Random& random, std::int64_t elements_max);

/// Whole numbers in a random layout, which may be a broadcast view. Those of a `divisor` are not 0,
/// and floats are divided by them exactly.
Tensor random_operand(Random& random, const Shape& shape, DType dtype, bool divisor = false);

/// The elements of `tensor` broadcast to `shape`, in row-major order.
std::vector<Number> numbers(const Tensor& tensor, const Shape& shape);

/// The plain loop: term(i) for each row-major index i of `shape`, summed to the shape of `start`,
/// added to it and rounded once.
Tensor plain_sum(const Tensor& start, const Shape& shape,
                 const std::function<Number(std::size_t)>& term);

/// Like same_bits, but a zero may have either sign.
testing::AssertionResult same_values(const Tensor& actual, const Tensor& expected);

}  // namespace gradsum::test
