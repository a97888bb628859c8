#include "kernels/src/contraction.h"

#include <optional>

#include "core/src/dtypes.h"
#include "core/src/layout.h"
#include "kernels/src/results.h"

namespace gradsum {
namespace {

std::int64_t size_of(const Tensor& tensor, AxisRange range) {
  return axes(tensor.shape(), range.begin, range.end).elements();
}

/// The one stride that steps through the range, if there is one; 0 if there is nowhere to step.
std::optional<std::int64_t> stride_of(const Tensor& tensor, AxisRange range) {
  std::int64_t stride = 0;
  std::int64_t count = 1;
  for (int axis = range.end - 1; axis >= range.begin && tensor.size() > 0; --axis) {
    if (tensor.shape()[axis] == 1) continue;
    if (count == 1) stride = tensor.strides()[axis];
    if (tensor.strides()[axis] != stride * count) return {};
    count *= tensor.shape()[axis];
  }
  return stride;
}

/// `tensor` stands in for that of `folded`. A contiguous one always has an answer.
std::optional<Matrices> as_matrices(const Folded& folded, const Tensor& tensor) {
  const auto batch = stride_of(tensor, folded.batch);
  const auto row = stride_of(tensor, folded.rows);
  const auto column = stride_of(tensor, folded.columns);
  if (!batch || !row || !column) return {};
  return Matrices{tensor.address(), *batch, *row, *column,
                  folded.conjugate && is_complex(tensor.dtype())};
}

/// Whether rows are unbroken and ascend. Only an axis of size 1 has stride 0 in an output.
bool is_row_major(const Matrices& out) {
  return (out.column_stride == 0 || out.column_stride == 1) && out.row_stride >= 0;
}

enum class Use : std::uint8_t { read, overwrite, update };

/// Sets `held` to the tensor that the result points into.
Matrices place(const Folded& folded, Use use, Tensor& held) {
  held = folded.tensor;
  std::optional<Matrices> matrices = as_matrices(folded, held);
  if (matrices &&
      (use == Use::read || is_row_major(*matrices) || is_row_major(matrices->transposed()))) {
    return *matrices;
  }
  held = new_result(held.shape(), held.dtype(), held.device());
  if (use != Use::overwrite) held.copy_from(folded.tensor);
  return as_matrices(folded, held).value_or(Matrices{});
}

/// Many products with one `a` are a single wider one, if their columns follow on evenly.
void merge_batch_into_columns(MatrixProduct& product) {
  const auto follows_on = [&](const Matrices& matrices) {
    return matrices.batch_stride == matrices.column_stride * product.columns;
  };
  if (product.a.batch_stride != 0 || !follows_on(product.b) || !follows_on(product.out)) return;
  product.columns *= product.batch;
  product.batch = 1;
}

}  // namespace

LoweredProduct lower(const Contraction& contraction) {
  const auto& [a, b, out, accumulate] = contraction;
  LoweredProduct lowered;
  MatrixProduct& product = lowered.product;
  product = {.dtype = out.tensor.dtype(),
             .batch = size_of(out.tensor, out.batch),
             .rows = size_of(out.tensor, out.rows),
             .columns = size_of(out.tensor, out.columns),
             .depth = size_of(a.tensor, a.columns),
             .a = place(a, Use::read, lowered.a),
             .b = place(b, Use::read, lowered.b),
             .out = place(out, accumulate ? Use::update : Use::overwrite, lowered.out),
             .accumulate = accumulate};
  merge_batch_into_columns(product);
  if (!is_row_major(product.out)) product = product.transposed();
  return lowered;
}

}  // namespace gradsum
