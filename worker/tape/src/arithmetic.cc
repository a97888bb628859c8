#include <gradsum/kernels/dot.h>
#include <gradsum/kernels/elementwise.h>
#include <gradsum/tape/tape.h>

#include <cmath>

#include "core/src/fail.h"
#include "worker/tape/src/graph.h"

namespace gradsum {
namespace {

using detail::Operation;

struct Binary {
  std::string_view name;
  Tensor (*forward)(const Tensor&, const Tensor&, const KernelOptions&);
  OperandGradients (*backward)(const Tensor&, const Tensor&, const Tensor&, const BackwardOptions&);

  Value operator()(const Value& a, const Value& b) const {
    const Operation in(name, {a, b});
    return in.record(
        forward(in[0], in[1], {.pool = in.pool()}),
        [kernel = backward, x = in[0], y = in[1], pool = in.pool()](
            const Tensor& gradient, const std::vector<bool>& wanted) -> std::vector<Gradient> {
          const OperandGradients both =
              kernel(gradient, x, y,
                     {.a = {.wanted = wanted[0]}, .b = {.wanted = wanted[1]}, .pool = pool});
          return {both.a, both.b};
        });
  }
  Value operator()(const Value& a, double b) const { return (*this)(a, constant_like(a, b)); }
  Value operator()(double a, const Value& b) const { return (*this)(constant_like(b, a), b); }

  Value constant_like(const Value& model, double number) const {
    detail::Graph& graph = detail::Graph::of({&model, 1}, name);
    require_in_range(number, model.tensor().dtype());
    return graph.add(
        {.tensor = Tensor::full({}, number, model.tensor().dtype(), model.tensor().device())});
  }

  void require_in_range(double number, DType dtype) const {
    if (number == 0 || !std::isfinite(number)) return;
    const double held =
        Tensor::full({}, number, dtype).astype(DType::float64).to_vector<double>()[0];
    if (held != 0 && std::isfinite(held)) return;
    fail("{}: expected a number that {} can hold, got {}", name, to_string(dtype), number);
  }
};

constexpr Binary plus{.name = "add", .forward = add, .backward = add_backward};
constexpr Binary minus{.name = "subtract", .forward = subtract, .backward = subtract_backward};
constexpr Binary times{.name = "multiply", .forward = multiply, .backward = multiply_backward};
constexpr Binary over{.name = "divide", .forward = divide, .backward = divide_backward};
constexpr Binary product{.name = "dot", .forward = dot, .backward = dot_backward};

}  // namespace

Value operator+(const Value& a, const Value& b) { return plus(a, b); }
Value operator-(const Value& a, const Value& b) { return minus(a, b); }
Value operator*(const Value& a, const Value& b) { return times(a, b); }
Value operator/(const Value& a, const Value& b) { return over(a, b); }
Value operator+(const Value& a, double b) { return plus(a, b); }
Value operator-(const Value& a, double b) { return minus(a, b); }
Value operator*(const Value& a, double b) { return times(a, b); }
Value operator/(const Value& a, double b) { return over(a, b); }
Value operator+(double a, const Value& b) { return plus(a, b); }
Value operator-(double a, const Value& b) { return minus(a, b); }
Value operator*(double a, const Value& b) { return times(a, b); }
Value operator/(double a, const Value& b) { return over(a, b); }
Value operator-(const Value& a) { return times(a, -1.0); }

Value dot(const Value& a, const Value& b) { return product(a, b); }

Value add_n(const std::vector<Value>& values) {
  const Operation in("add_n", values);
  const std::vector<Gradient> terms(in.inputs().begin(), in.inputs().end());
  return in.record(std::get<Tensor>(add_n(terms, {.pool = in.pool()})),
                   [](const Tensor& gradient, const std::vector<bool>& wanted) {
                     return std::vector<Gradient>(wanted.size(), gradient);
                   });
}

}  // namespace gradsum
