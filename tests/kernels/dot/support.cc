#include "tests/kernels/dot/support.h"

#include <cmath>

namespace gradsum::test {

using Complex = Numbers::value_type;

Numbers numbers(const Tensor& tensor) {
  return tensor.astype(DType::complex128).to_vector<Complex>();
}

Tensor rounded(const Numbers& values, const Tensor& model) {
  return ExactSum(model.shape()).add(Tensor::from(values)).rounded(model.dtype());
}

Tensor small_numbers(Random& random, const Shape& shape, DType dtype) {
  const auto part = [&] { return static_cast<double>(below(random, 21) - 10); };
  Numbers values(shape.elements());
  for (Complex& value : values) value = {part(), part()};
  return rounded(values, Tensor::empty(shape, dtype));
}

Tensor fractions(Random& random, const Shape& shape, DType dtype) {
  const Floats parts = random_floats(random, 2 * shape.elements());
  Numbers values = numbers(Tensor::borrow(parts.data(), shape, DType::complex64, {}));
  for (Complex& value : values) value /= 0.3;
  return rounded(values, Tensor::empty(shape, dtype));
}

testing::AssertionResult same_values(const Tensor& actual, const Tensor& expected) {
  // Adding to 0 changes nothing but -0.
  const auto plain = [](const Tensor& tensor) { return rounded(numbers(tensor), tensor); };
  return same_bits(plain(actual), plain(expected));
}

testing::AssertionResult fails_with(const std::function<void()>& action,
                                    std::initializer_list<const char*> parts) {
  const std::string message = error_of(action);
  for (const char* part : parts) {
    if (message.find(part) == std::string::npos) {
      return testing::AssertionFailure() << "expected " << part << " in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

Target::Target(Random& random, const Numbers& values, const Tensor& model, bool may_accumulate)
    : accumulate(may_accumulate && below(random, 2) == 0),
      before(accumulate ? small_numbers(random, model.shape(), model.dtype())
                        : Tensor::full(model.shape(), std::nan(""), model.dtype())) {
  ExactSum sum(model.shape());
  if (accumulate) sum.add(before);
  after = sum.add(Tensor::from(values)).rounded(model.dtype());
}

Tensor finite_differences(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                          const Tensor& gradient) {
  const Numbers weights = numbers(gradient);
  const auto loss = [&](std::size_t at, Complex step) {
    Numbers moved = numbers(x);
    moved[at] += step;
    const Numbers result = numbers(function(rounded(moved, x)));
    double sum = 0;
    for (std::size_t i = 0; i < result.size(); ++i) {
      sum += (std::conj(weights[i]) * result[i]).real();
    }
    return sum;
  };
  Numbers slopes(x.size());
  for (std::size_t at = 0; at < slopes.size(); ++at) {
    for (const Complex step : {Complex(1, 0), Complex(0, 1)}) {
      slopes[at] += step * (loss(at, step) - loss(at, -step)) / 2.0;
    }
  }
  return rounded(slopes, x);
}

}  // namespace gradsum::test
