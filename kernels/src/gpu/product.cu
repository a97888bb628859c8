#include <gpu_launch.h>

#include <algorithm>

#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"
#include "kernels/src/gpu/library.h"

namespace gradsum::gpu {
namespace {

/// A thread for each element. It serves integers, which cuBLAS lacks, and sums of nothing.
template <class T>
struct Multiply {
  GRADSUM_HD void operator()(std::int64_t index) const {
    const auto offsets = walk(index);
    Wide<T> sum{};
    if constexpr (std::is_integral_v<T>) {
      for (std::int64_t k = 0; k < product.depth; ++k) {
        sum += load<T, 1>(product.a.first, offsets[0] + k * product.a.column_stride)[0] *
               load<T, 1>(product.b.first, offsets[1] + k * product.b.row_stride)[0];
      }
    }
    store<T, 1>(product.out.first, offsets[2], {sum}, product.accumulate);
  }

  MatrixProduct product;
  Walk<3> walk;
};

template <class T>
void multiply_plainly(const MatrixProduct& product, const Device& device) {
  const Matrices& a = product.a;
  const Matrices& b = product.b;
  const Matrices& out = product.out;
  Walk<3> walk;
  walk.add_axis(product.batch, {a.batch_stride, b.batch_stride, out.batch_stride});
  walk.add_axis(product.rows, {a.row_stride, 0, out.row_stride});
  walk.add_axis(product.columns, {0, b.column_stride, out.column_stride});
  launch(device, walk.count(), Multiply<T>{product, walk});
}

/// BLAS is column-major, so it sees a row-major matrix as its transpose, and conjugates only what
/// it transposes back. Anything else is packed into `held`, transposed so that it may be
/// conjugated.
Gemm::Operand transpose_of(const Matrices& matrices, const MatrixProduct& product,
                           std::int64_t rows, std::int64_t columns, const Device& device,
                           Tensor& held) {
  const Gemm::Op back = matrices.conjugate ? Gemm::Op::adjoint : Gemm::Op::transpose;
  const std::optional<BlasLayout> layout = blas_layout(matrices, rows, columns);
  if (layout && matrices.batch_stride >= 0 && (layout->transposed || !matrices.conjugate)) {
    return {matrices.first, layout->leading, matrices.batch_stride,
            layout->transposed ? back : Gemm::Op::none};
  }
  const bool shared = matrices.batch_stride == 0;
  held =
      Tensor::borrow(
          matrices.first, {shared ? 1 : product.batch, columns, rows}, product.dtype,
          {.strides = Strides{matrices.batch_stride, matrices.column_stride, matrices.row_stride},
           .device = device})
          .clone();
  return {held.address(), rows, shared ? 0 : rows * columns, back};
}

}  // namespace

void multiply_matrices(const MatrixProduct& product, const Device& device) {
  if (is_integer(product.dtype) || product.depth == 0) {
    visit_elements(product.dtype, [&](auto type) {
      multiply_plainly<typename decltype(type)::type>(product, device);
    });
    return;
  }
  // out^T = b^T a^T. cuBLAS takes no negative batch stride, so such a batch goes one by one.
  const bool together = product.out.batch_stride >= 0;
  for (std::int64_t first = 0; first < (together ? 1 : product.batch); ++first) {
    MatrixProduct part = product;
    part.batch = together ? product.batch : 1;
    const auto from = [&](const Matrices& all) { return all.from(product.dtype, first, 0, 0); };
    Tensor held_a;
    Tensor held_b;
    gemm({.dtype = part.dtype,
          .batch = part.batch,
          .m = part.columns,
          .n = part.rows,
          .k = part.depth,
          .a = transpose_of(from(part.b), part, part.depth, part.columns, device, held_b),
          .b = transpose_of(from(part.a), part, part.rows, part.depth, device, held_a),
          .c = {from(part.out).first, std::max(part.out.row_stride, part.columns),
                together ? part.out.batch_stride : 0},
          .accumulate = part.accumulate},
         device);
  }
}

}  // namespace gradsum::gpu
