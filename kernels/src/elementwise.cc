#include <gradsum/kernels/elementwise.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/broadcast.h"
#include "kernels/src/checks.h"

namespace gradsum {
namespace {

using TensorFormula = Formula<const Tensor*>;

Shape result_shape(std::string_view operation, const Tensor& a, const Tensor& b) {
  require_operands(a, b, operation);
  return broadcast_shape_for(operation, a.shape(), b.shape());
}

/// Points the formulas at copies of the inputs that an `out` could change before they are read, and
/// returns the copies. The last `out` may be an input if it has an element for each of `elements`.
std::vector<Tensor> copy_endangered_inputs(std::span<TensorFormula> formulas,
                                           std::int64_t elements) {
  const auto is_endangered = [&](const Tensor& input) {
    for (const TensorFormula& writer : formulas) {
      if (!may_overlap(*writer.out, input)) continue;
      const bool in_step = writer.out->size() == elements && same_elements(*writer.out, input);
      if (!in_step || &writer != &formulas.back()) return true;
    }
    return false;
  };
  std::vector<Tensor> copies;
  for (TensorFormula& formula : formulas) {
    for (const Tensor*& input : std::span(formula.inputs).first(arity(formula.rule))) {
      if (!is_endangered(*input)) continue;
      copies.reserve(formulas.size() * inputs_max);
      input = &copies.emplace_back(input->clone());
    }
  }
  return copies;
}

/// Evaluates up to two formulas over `shape`, as if all inputs were read first. If the two outs
/// overlap, they are written in order.
void evaluate(const Shape& shape, std::span<TensorFormula> formulas, ThreadPool* pool) {
  const std::int64_t elements = shape.elements();
  if (elements == 0) {
    for (const TensorFormula& formula : formulas) {
      if (!formula.accumulate)
        formula.out->copy_from(Tensor::zeros({}, formula.out->dtype(), formula.out->device()));
    }
    return;
  }
  const auto sums = [&](const TensorFormula& formula) { return formula.out->size() != elements; };
  const bool one_pass = formulas.size() == 2 && !(sums(formulas[0]) && sums(formulas[1])) &&
                        !may_overlap(*formulas[0].out, *formulas[1].out);
  if (one_pass && sums(formulas[1])) std::swap(formulas[0], formulas[1]);
  const std::vector<Tensor> copies = copy_endangered_inputs(formulas, elements);
  const auto run = [&](std::span<const TensorFormula> together) {
    const Device& device = together.front().out->device();
    backend(device).run_pass(plan_pass(shape, together), device, pool);
  };
  if (one_pass) {
    run(formulas);
  } else {
    for (const TensorFormula& formula : formulas) run({&formula, 1});
  }
}

Tensor forward(std::string_view operation, Rule rule, const Tensor& a, const Tensor& b,
               const KernelOptions& options) {
  const Shape shape = result_shape(operation, a, b);
  Tensor out = output_for(options, shape, a.dtype(), a.device(), operation);
  if (rule == Rule::divide && is_integer(a.dtype())) {
    const Tensor unused = Tensor::empty({}, a.dtype(), a.device());
    TensorFormula check{Rule::check_division, {&a, &b}, &unused};
    evaluate(shape, {&check, 1}, options.pool);
  }
  TensorFormula formula{rule, {&a, &b}, &out, options.accumulate};
  evaluate(shape, {&formula, 1}, options.pool);
  return out;
}

/// `derivatives` has the rules and inputs for the gradients of a and b.
OperandGradients backward(std::string_view operation, const Tensor& gradient, const Tensor& a,
                          const Tensor& b, const BackwardOptions& options,
                          std::array<TensorFormula, 2> derivatives) {
  const Shape shape = result_shape(operation, a, b);
  require_gradient(gradient, shape, a.dtype(), a.device(), operation);
  OperandGradients gradients{gradient_output(options.a, a, operation),
                             gradient_output(options.b, b, operation)};
  derivatives[0].out = &gradients.a;
  derivatives[0].accumulate = options.a.accumulate;
  derivatives[1].out = &gradients.b;
  derivatives[1].accumulate = options.b.accumulate;
  evaluate(shape,
           {derivatives.begin() + (options.a.wanted ? 0 : 1),
            derivatives.end() - (options.b.wanted ? 0 : 1)},
           options.pool);
  return gradients;
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b, const KernelOptions& options) {
  return forward("add", Rule::add, a, b, options);
}

Tensor subtract(const Tensor& a, const Tensor& b, const KernelOptions& options) {
  return forward("subtract", Rule::subtract, a, b, options);
}

Tensor multiply(const Tensor& a, const Tensor& b, const KernelOptions& options) {
  return forward("multiply", Rule::multiply, a, b, options);
}

Tensor divide(const Tensor& a, const Tensor& b, const KernelOptions& options) {
  return forward("divide", Rule::divide, a, b, options);
}

OperandGradients add_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                              const BackwardOptions& options) {
  return backward("add_backward", gradient, a, b, options,
                  {{{Rule::copy, {&gradient}}, {Rule::copy, {&gradient}}}});
}

OperandGradients subtract_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                   const BackwardOptions& options) {
  return backward("subtract_backward", gradient, a, b, options,
                  {{{Rule::copy, {&gradient}}, {Rule::negate, {&gradient}}}});
}

OperandGradients multiply_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                   const BackwardOptions& options) {
  return backward("multiply_backward", gradient, a, b, options,
                  {{{Rule::multiply_by_conjugate, {&gradient, &b}},
                    {Rule::multiply_by_conjugate, {&gradient, &a}}}});
}

OperandGradients divide_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                 const BackwardOptions& options) {
  if (is_integer(a.dtype())) {
    fail("divide_backward: expected a floating-point or complex dtype, got {}",
         to_string(a.dtype()));
  }
  return backward("divide_backward", gradient, a, b, options,
                  {{{Rule::divide_by_conjugate, {&gradient, &b}},
                    {Rule::divisor_gradient, {&gradient, &a, &b}}}});
}

}  // namespace gradsum
