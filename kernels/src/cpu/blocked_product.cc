#include "kernels/src/cpu/blocked_product.h"

#include <algorithm>
#include <cstring>

#include "core/src/dtypes.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/pack.h"
#include "kernels/src/cpu/product_loops.h"
#include "kernels/src/cpu/sum_loops.h"
#include "kernels/src/results.h"

// The output is done in blocks. A block's sums stay unrounded while stretches of the depth are
// added to them, and reach `out` once. Operands are packed as real numbers of the sums' dtype, so
// four sets of loops serve all dtypes.

namespace gradsum::cpu {
namespace {

/// A side up to this long is "few".
constexpr std::int64_t few_max = 3;
// Sizes of a block. Widths and depths count real numbers.
constexpr std::int64_t block_width = 512;
constexpr std::int64_t block_height(Blocking blocking) {
  return blocking == Blocking::general ? 192 : 24;
}
constexpr std::int64_t block_depth(Blocking blocking) {
  // Inner products pay for their last additions across a vector, so they go deep.
  if (blocking == Blocking::few_columns) return 2048;
  // What the loop reads again of `b` then fits the first-level cache.
  return blocking == Blocking::general ? 256 : 8;
}
/// Keeps the rows of a block from falling into the same sets of the cache.
constexpr std::int64_t row_padding = 16;

class BlockMultiplier {
 public:
  BlockMultiplier(const MatrixProduct& product, Blocking blocking)
      : product_(product),
        blocking_(blocking),
        parts_(is_complex(product.dtype) ? 2 : 1),
        real_(sum_dtype(real_dtype(product.dtype))),
        real_bytes_(static_cast<std::int64_t>(element_bytes(real_))),
        loops_(product_loops(real_)),
        height_(std::min(product.rows, block_height(blocking))),
        width_(std::min(product.columns, block_width / parts_)),
        depth_(std::min(product.depth, block_depth(blocking) / parts_)),
        panel_(narrow() ? 1 : loops_.panel_columns),
        padded_width_((width_ * parts_ + panel_ - 1) / panel_ * panel_ +
                      (narrow() ? 0 : row_padding)),
        a_(new_result({height_, depth_ * parts_ + row_padding}, real_)),
        b_(new_result({depth_ * parts_, padded_width_}, real_)),
        sums_(new_result({height_, padded_width_}, real_)) {
    // Sums of a panel's padding are dropped, but subnormal leftovers in it would slow the loop.
    if (width_ * parts_ % panel_ != 0) std::memset(b_.address(), 0, size_bytes(b_));
  }

  void run() const {
    for (std::int64_t column = 0; column < product_.columns; column += width_) {
      for (std::int64_t row = 0; row < product_.rows; row += height_) {
        multiply_block(row, column);
      }
    }
  }

 private:
  bool narrow() const { return blocking_ == Blocking::few_columns; }

  void multiply_block(std::int64_t row, std::int64_t column) const {
    const DType dtype = product_.dtype;
    const std::int64_t rows = std::min(height_, product_.rows - row);
    const std::int64_t columns = std::min(width_, product_.columns - column);
    const bool in_panels = blocking_ == Blocking::general;
    BlockProduct block{.rows = rows,
                       .columns = columns * parts_,
                       .b = b_.address(),
                       .b_stride = in_panels ? panel_ : padded_width_,
                       .panel_stride = in_panels ? panel_ * depth_ * parts_ : panel_,
                       .sums = sums_.address(),
                       .sums_stride = padded_width_};
    std::memset(block.sums, 0, static_cast<std::size_t>(rows * block.sums_stride * real_bytes_));
    for (std::int64_t at = 0; at < product_.depth; at += depth_) {
      const std::int64_t depth = std::min(depth_, product_.depth - at);
      block.depth = depth * parts_;
      place_a({dtype, product_.a.from(dtype, 0, row, at), rows, depth}, block);
      // With a single stretch of depth, the block above has left `b` packed.
      if (row == 0 || depth < product_.depth) {
        pack_b({dtype, product_.b.from(dtype, 0, at, column), depth, columns}, block);
      }
      (narrow() ? loops_.by_columns : loops_.by_panels)(block);
    }
    const auto round_run = sum_loops(real_dtype(dtype)).round_run;
    for (std::int64_t i = 0; i < rows; ++i) {
      round_run(sums_.address() + i * block.sums_stride * real_bytes_,
                static_cast<std::size_t>(block.columns), product_.accumulate,
                product_.out.from(dtype, 0, row + i, column).first);
    }
  }

  void place_a(const OperandBlock& a, BlockProduct& block) const {
    // Panels read a block many times, which is worth a copy that suits the cache.
    if (narrow() && !is_half(a.dtype) && !a.matrix.conjugate && a.matrix.column_stride == 1) {
      block.a = a.matrix.first;
      block.a_stride = a.matrix.row_stride * parts_;
      return;
    }
    block.a = a_.address();
    block.a_stride = a_.shape()[1];
    pack(a, Side::left, {a_.address(), block.a_stride, 1});
  }

  void pack_b(const OperandBlock& b, const BlockProduct& block) const {
    if (narrow()) {
      pack(b, Side::right, {b_.address(), 1, block.depth});
      return;
    }
    const std::int64_t step = blocking_ == Blocking::general ? panel_ / parts_ : b.columns;
    for (std::int64_t column = 0; column < b.columns; column += step) {
      pack({b.dtype, b.matrix.from(b.dtype, 0, 0, column), b.rows,
            std::min(step, b.columns - column)},
           Side::right,
           {b_.address() + column / step * block.panel_stride * real_bytes_, block.b_stride, 1});
    }
  }

  const MatrixProduct& product_;
  Blocking blocking_;
  /// Real numbers in an element.
  std::int64_t parts_;
  DType real_;
  std::int64_t real_bytes_;
  ProductLoops loops_;
  // Of a block, in elements.
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t depth_;
  // In real numbers.
  std::int64_t panel_;
  std::int64_t padded_width_;
  Tensor a_;
  Tensor b_;
  Tensor sums_;
};

}  // namespace

BlockedMethod blocked_method(const MatrixProduct& product) {
  // A matrix times a vector is turned, where `out` allows, so that the matrix is read in its order.
  if (product.columns == 1 && product.rows > few_max && product.out.row_stride == 1 &&
      (product.a.row_stride == 1 || product.depth == 1)) {
    return {Blocking::few_rows, true};
  }
  if (product.columns <= few_max) return {Blocking::few_columns};
  if (product.rows == 1 && product.b.row_stride == 1) return {Blocking::few_columns, true};
  return {product.rows <= few_max ? Blocking::few_rows : Blocking::general};
}

void blocked_multiply(const MatrixProduct& product, BlockedMethod method) {
  const MatrixProduct oriented = method.transposed ? product.transposed() : product;
  BlockMultiplier(oriented, method.blocking).run();
}

}  // namespace gradsum::cpu
