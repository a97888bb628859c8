#pragma once

#include <gradsum/core/dtype.h>

#include <cstdint>

namespace gradsum::cpu {

/// sums += a b, for a block that fits in the cache. All three have one dtype, and rows of
/// neighbours. Strides lead from row to row, in elements.
struct BlockProduct {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  const void* a = nullptr;
  std::int64_t a_stride = 0;
  const void* b = nullptr;
  std::int64_t b_stride = 0;
  /// From the start of one panel of `b` to that of the next.
  std::int64_t panel_stride = 0;
  void* sums = nullptr;
  std::int64_t sums_stride = 0;
};

/// The single-threaded loops of float32, float64, int32 or int64. An element of the result does not
/// depend on its place in the block.
struct ProductLoops {
  std::int64_t panel_columns;
  /// `b` is a series of panels of depth x panel_columns. The last is padded, and each row
  /// of `sums` has room for the padding.
  void (*by_panels)(const BlockProduct& block);
  /// `b` is column-major, with no gaps.
  void (*by_columns)(const BlockProduct& block);
};

/// For the best instruction set that the processor has.
ProductLoops product_loops(DType dtype);

}  // namespace gradsum::cpu
