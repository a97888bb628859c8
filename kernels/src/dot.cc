#include <gradsum/kernels/dot.h>

#include <gradsum/kernels/elementwise.h>

#include <algorithm>
#include <string_view>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "kernels/src/contraction.h"

// With M for the leading axes of a, and P for those of b, dot takes (M, K) and (P, K, N) to
// (M, P, N). So it is a matrix product for each P, and so is the gradient of b. That of a is one
// product, which sums over P and N together.

namespace gradsum {
namespace {

/// The axis of `b` that is summed over.
int summed_axis(const Shape& b) { return std::max(b.rank() - 2, 0); }

Shape result_shape(const Shape& a, const Shape& b, std::string_view operation) {
  const auto is_invalid = [](std::int64_t size) { return size < Shape::unknown; };
  if (std::ranges::any_of(a, is_invalid) || std::ranges::any_of(b, is_invalid)) {
    fail("{}: expected sizes of 0 or more, or unknown, got shapes {} and {}", operation,
         to_string(a), to_string(b));
  }
  if (a.rank() == 0 || b.rank() == 0) return join(a, b);
  const int last = a.rank() - 1;
  const int summed = summed_axis(b);
  if (a[last] != b[summed] && a[last] != Shape::unknown && b[summed] != Shape::unknown) {
    fail("{}: expected axis {} of shape {} to match axis {} of shape {}, got {} and {}", operation,
         last, to_string(a), summed, to_string(b), a[last], b[summed]);
  }
  if (const int rank = a.rank() + b.rank() - 2; rank > Shape::rank_max) {
    fail("{}: expected a result of at most {} axes, got {} from shapes {} and {}", operation,
         Shape::rank_max, rank, to_string(a), to_string(b));
  }
  return join(join(axes(a, 0, last), axes(b, 0, summed)), axes(b, summed + 1, b.rank()));
}

/// `input`, or a copy if writing an output could change it.
Tensor apart_from(const Tensor& input, const Tensor& out, const Tensor& other_out = {}) {
  return may_overlap(input, out) || may_overlap(input, other_out) ? input.clone() : input;
}

Folded fold_a(const Tensor& a) {
  return {.tensor = a, .rows = {0, a.rank() - 1}, .columns = {a.rank() - 1, a.rank()}};
}

/// The P of an N of 1 serves as the columns, which saves a batch of thin products.
bool is_single_matrix(const Tensor& b) { return b.rank() < 2 || b.shape()[b.rank() - 1] == 1; }

/// `tensor` has the shape of b.
Folded fold_b(const Tensor& tensor) {
  const int summed = summed_axis(tensor.shape());
  if (is_single_matrix(tensor)) {
    return {.tensor = tensor, .rows = {summed, tensor.rank()}, .columns = {0, summed}};
  }
  return {tensor, {0, summed}, {summed, summed + 1}, {summed + 1, tensor.rank()}};
}

/// `tensor` has the shape of dot(a, b).
Folded fold_result(const Tensor& tensor, const Tensor& a, const Tensor& b) {
  const int rows_end = a.rank() - 1;
  const int batch_end = is_single_matrix(b) ? rows_end : tensor.rank() - 1;
  return {tensor, {rows_end, batch_end}, {0, rows_end}, {batch_end, tensor.rank()}};
}

Folded adjoint(const Folded& folded) {
  return {folded.tensor, folded.batch, folded.columns, folded.rows, true};
}

void contract(const Contraction& contraction, ThreadPool* pool) {
  if (contraction.out.tensor.size() == 0) return;
  const LoweredProduct lowered = lower(contraction);
  const Device& device = lowered.out.device();
  backend(device).multiply_matrices(lowered.product, device, pool);
  contraction.out.tensor.copy_from(lowered.out);
}

Contraction gradient_of_a(const Tensor& gradient, const Tensor& b, const Tensor& out,
                          bool accumulate) {
  const int rows_end = out.rank() - 1;
  const int last = b.rank() - 1;
  return {{.tensor = gradient, .rows = {0, rows_end}, .columns = {rows_end, gradient.rank()}},
          {.tensor = b.transpose(summed_axis(b.shape()), last),
           .rows = {0, last},
           .columns = {last, last + 1},
           .conjugate = true},
          fold_a(out),
          accumulate};
}

}  // namespace

Shape dot_shape(const Shape& a, const Shape& b) { return result_shape(a, b, "dot_shape"); }

Tensor dot(const Tensor& a, const Tensor& b, const KernelOptions& options) {
  require_operands(a, b, "dot");
  Tensor out =
      output_for(options, result_shape(a.shape(), b.shape(), "dot"), a.dtype(), a.device(), "dot");
  if (a.rank() == 0 || b.rank() == 0) {
    return multiply(a, b, {.out = out, .accumulate = options.accumulate, .pool = options.pool});
  }
  contract({fold_a(apart_from(a, out)), fold_b(apart_from(b, out)), fold_result(out, a, b),
            options.accumulate},
           options.pool);
  return out;
}

OperandGradients dot_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                              const BackwardOptions& options) {
  constexpr std::string_view operation = "dot_backward";
  require_operands(a, b, operation);
  require_gradient(gradient, result_shape(a.shape(), b.shape(), operation), a.dtype(), a.device(),
                   operation);
  OperandGradients out{gradient_output(options.a, a, operation),
                       gradient_output(options.b, b, operation)};
  if (a.rank() == 0 || b.rank() == 0) {
    BackwardOptions checked = options;
    checked.a.out = out.a;
    checked.b.out = out.b;
    return multiply_backward(gradient, a, b, checked);
  }

  const Tensor kept_gradient = apart_from(gradient, out.a, out.b);
  const Tensor kept_a = out.b.defined() ? apart_from(a, out.a, out.b) : a;
  if (out.a.defined()) {
    contract(gradient_of_a(kept_gradient, apart_from(b, out.a), out.a, options.a.accumulate),
             options.pool);
  }
  if (out.b.defined()) {
    contract({adjoint(fold_a(kept_a)), fold_result(kept_gradient, a, b), fold_b(out.b),
              options.b.accumulate},
             options.pool);
  }
  return out;
}

}  // namespace gradsum
