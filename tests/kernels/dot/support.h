#pragma once

#include <complex>
#include <functional>
#include <initializer_list>
#include <vector>

#include "tests/kernels/support.h"

namespace gradsum::test {

/// What plain loops work on, whatever the dtype.
using Numbers = std::vector<std::complex<double>>;

Numbers numbers(const Tensor& tensor);
/// `values` in the shape and dtype of `model`.
Tensor rounded(const Numbers& values, const Tensor& model);

/// Whole numbers in [-10, 10], so that long sums of their products are exact in float32.
Tensor small_numbers(Random& random, const Shape& shape, DType dtype);
/// Fractions, so that the order of additions shows in the bits.
Tensor fractions(Random& random, const Shape& shape, DType dtype);

/// Like same_bits, but -0 is 0.
testing::AssertionResult same_values(const Tensor& actual, const Tensor& expected);

/// Whether `action` throws an Error whose message has all of `parts`.
testing::AssertionResult fails_with(const std::function<void()>& action,
                                    std::initializer_list<const char*> parts);

/// An output for `values`: NaN to overwrite, or at random, if `may_accumulate`, numbers to add to.
struct Target {
  Target(Random& random, const Numbers& values, const Tensor& model, bool may_accumulate);

  bool accumulate;
  Tensor before;
  Tensor after;
};

/// The gradient at `x`, given that of function(x), from central differences with a step of 1.
/// Those are exact for a linear function of whole numbers.
Tensor finite_differences(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                          const Tensor& gradient);

}  // namespace gradsum::test
