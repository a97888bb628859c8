#include "kernels/src/cpu/blocked_product.h"

#include <algorithm>
#include <cstring>

#include "core/src/dtypes.h"
#include "kernels/src/cpu/pack.h"
#include "kernels/src/cpu/product_loops.h"
#include "kernels/src/cpu/sum_loops.h"
#include "kernels/src/results.h"

// The output is done in blocks. A block's sums stay unrounded while stretches of the depth are
// added to them, and reach `out` once. Operands are packed as real numbers of the sums' dtype, so
// four sets of loops serve all dtypes.

namespace gradsum::cpu {
namespace {

// In real numbers. A panel then fits the first-level cache, and a block of `a` the second.
constexpr std::int64_t block_height = 192;
constexpr std::int64_t block_width = 512;
constexpr std::int64_t block_depth = 256;
/// Inner products pay for their last additions across a vector, so they go deeper.
constexpr std::int64_t narrow_block_height = 24;
constexpr std::int64_t narrow_block_depth = 2048;
constexpr std::int64_t narrow_columns_max = 3;
/// Keeps the rows of a block from falling into the same sets of the cache.
constexpr std::int64_t row_padding = 16;

class BlockMultiplier {
 public:
  BlockMultiplier(const MatrixProduct& product, bool narrow)
      : product_(product),
        narrow_(narrow),
        parts_(is_complex(product.dtype) ? 2 : 1),
        real_(sum_dtype(real_dtype(product.dtype))),
        real_bytes_(static_cast<std::int64_t>(element_bytes(real_))),
        loops_(product_loops(real_)),
        height_(std::min(product.rows, narrow ? narrow_block_height : block_height)),
        width_(std::min(product.columns, block_width / parts_)),
        depth_(std::min(product.depth, (narrow ? narrow_block_depth : block_depth) / parts_)),
        panel_(narrow ? width_ * parts_ : loops_.panel_columns),
        padded_width_((width_ * parts_ + panel_ - 1) / panel_ * panel_),
        a_(new_result({height_, depth_ * parts_ + row_padding}, real_)),
        b_(new_result({depth_ * parts_, padded_width_}, real_)),
        sums_(new_result({height_, padded_width_ + (narrow ? 0 : row_padding)}, real_)) {}

  void run() const {
    for (std::int64_t column = 0; column < product_.columns; column += width_) {
      for (std::int64_t row = 0; row < product_.rows; row += height_) {
        multiply_block(row, column);
      }
    }
  }

 private:
  void multiply_block(std::int64_t row, std::int64_t column) const {
    const DType dtype = product_.dtype;
    const std::int64_t rows = std::min(height_, product_.rows - row);
    const std::int64_t columns = std::min(width_, product_.columns - column);
    BlockProduct block{.rows = rows,
                       .columns = columns * parts_,
                       .b = b_.bytes(),
                       .sums = sums_.bytes(),
                       .sums_stride = sums_.shape()[1]};
    std::memset(block.sums, 0, static_cast<std::size_t>(rows * block.sums_stride * real_bytes_));
    for (std::int64_t at = 0; at < product_.depth; at += depth_) {
      const std::int64_t depth = std::min(depth_, product_.depth - at);
      block.depth = depth * parts_;
      place_a({dtype, product_.a.from(dtype, 0, row, at), rows, depth}, block);
      // With a single stretch of depth, the block above has left `b` packed.
      if (row == 0 || depth < product_.depth) {
        pack_b({dtype, product_.b.from(dtype, 0, at, column), depth, columns});
      }
      (narrow_ ? loops_.by_columns : loops_.by_panels)(block);
    }
    const auto round_run = sum_loops(real_dtype(dtype)).round_run;
    for (std::int64_t i = 0; i < rows; ++i) {
      round_run(sums_.bytes() + i * block.sums_stride * real_bytes_,
                static_cast<std::size_t>(block.columns), product_.accumulate,
                product_.out.from(dtype, 0, row + i, column).first);
    }
  }

  void place_a(const Block& a, BlockProduct& block) const {
    // Panels read a block many times, which is worth a copy that suits the cache.
    if (narrow_ && !is_half(a.dtype) && !a.matrix.conjugate && a.matrix.column_stride == 1) {
      block.a = a.matrix.first;
      block.a_stride = a.matrix.row_stride * parts_;
      return;
    }
    block.a = a_.bytes();
    block.a_stride = a_.shape()[1];
    pack(a, Side::left, {a_.bytes(), block.a_stride, 1});
  }

  void pack_b(const Block& b) const {
    const std::int64_t depth = b.rows * parts_;
    if (narrow_) {
      pack(b, Side::right, {b_.bytes(), 1, depth});
      return;
    }
    const std::int64_t panel_bytes = depth * panel_ * real_bytes_;
    const std::int64_t step = panel_ / parts_;
    std::byte* panel = b_.bytes();
    for (std::int64_t column = 0; column < b.columns; column += step, panel += panel_bytes) {
      const std::int64_t columns = std::min(step, b.columns - column);
      // Sums of the padding are dropped, but subnormal leftovers in it would slow the loop.
      if (columns < step) std::memset(panel, 0, static_cast<std::size_t>(panel_bytes));
      pack({b.dtype, b.matrix.from(b.dtype, 0, 0, column), b.rows, columns}, Side::right,
           {panel, panel_, 1});
    }
  }

  const MatrixProduct& product_;
  bool narrow_;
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
  if (product.columns <= narrow_columns_max) return BlockedMethod::columns;
  if (product.rows == 1 && product.b.row_stride == 1) return BlockedMethod::rows;
  return BlockedMethod::panels;
}

void blocked_multiply(const MatrixProduct& product, BlockedMethod method) {
  const MatrixProduct oriented = method == BlockedMethod::rows ? product.transposed() : product;
  BlockMultiplier(oriented, method != BlockedMethod::panels).run();
}

}  // namespace gradsum::cpu
