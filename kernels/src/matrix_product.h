#pragma once

#include <gradsum/core/dtype.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace gradsum {

/// A batch of matrices in memory. Strides count elements, and may be zero or negative.
struct Matrices {
  std::byte* first = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  /// An operand is read as its complex conjugate.
  bool conjugate = false;

  Matrices transposed() const {
    return {first, batch_stride, column_stride, row_stride, conjugate};
  }

  /// The part that starts at this element.
  Matrices from(DType dtype, std::int64_t batch, std::int64_t row, std::int64_t column) const {
    Matrices part = *this;
    part.first += (batch * batch_stride + row * row_stride + column * column_stride) *
                  static_cast<std::int64_t>(element_bytes(dtype));
    return part;
  }
};

/// A matrix as BLAS libraries take it: row-major with `leading` elements from one row to the next,
/// or the transpose of such a matrix.
struct BlasLayout {
  bool transposed = false;
  std::int64_t leading = 0;
};

/// Nothing if the strides have no such form.
inline std::optional<BlasLayout> blas_layout(const Matrices& matrices, std::int64_t rows,
                                             std::int64_t columns) {
  const std::int64_t down = rows == 1 ? columns : matrices.row_stride;
  const std::int64_t across = columns == 1 ? rows : matrices.column_stride;
  if ((columns == 1 || across == 1) && down >= columns) return BlasLayout{false, down};
  if ((rows == 1 || down == 1) && across >= rows) return BlasLayout{true, across};
  return {};
}

/// What a back end is asked to do: out = a b, or out += a b, for each of `batch` matrices. `a` is
/// rows x depth and `b` is depth x columns. Only `depth` may be 0. The elements of a row of `out`
/// are neighbours, its rows ascend, and it overlaps neither operand.
struct MatrixProduct {
  DType dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Matrices a{};
  Matrices b{};
  Matrices out{};
  bool accumulate = false;

  /// The same work as b^T a^T. Its `out` may not keep the promise above.
  MatrixProduct transposed() const {
    return {dtype,          batch,          columns,          rows,      depth,
            b.transposed(), a.transposed(), out.transposed(), accumulate};
  }
};

}  // namespace gradsum
