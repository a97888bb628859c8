#pragma once

#include <gradsum/core/dtype.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "kernels/src/broadcast.h"

namespace gradsum::cpu {

/// The size of a tile; both counts are at least 1.
struct Extent {
  std::size_t rows;
  std::size_t columns;
};

/// Where one tensor has a tile's elements. Strides count elements.
struct Block {
  std::byte* data;
  std::ptrdiff_t row_stride;
  std::ptrdiff_t column_stride;

  /// Whether neighbours in memory lie down the columns.
  bool is_transposed() const {
    return row_stride != 0 && std::abs(row_stride) < std::abs(column_stride);
  }
};

/// Streaming stores bypass the caches, and save reading a line that is about to be overwritten.
/// They are a wish that a loop may ignore, and their thread must call hwy::FlushStream afterwards.
/// Prefetched ones are cached, and ask for their lines well ahead.
enum class Stores : std::uint8_t { cached, prefetched, streaming };

/// The most rows that `sum_down` should get, as it adds them in only two chains.
constexpr std::size_t summed_rows_max = 64;

/// The single-threaded loops of one dtype. All but `read` and `write` work on "values", which are
/// elements of its sum_dtype, and take blocks whose column stride is 1.
struct TileLoops {
  using Move = void (*)(const Block& from, const Block& to, Extent extent);
  /// out = rule(inputs). `out` may be an input.
  using Map = void (*)(const Block* inputs, const Block& out, Extent extent, Stores stores);
  using Sum = void (*)(const Block* inputs, Extent extent, bool accumulate, std::byte* sums);

  /// From elements with any strides to values, and back.
  Move read;
  Move write;
  /// By rule, then by the input whose column stride is 0: none, the first or the second. Null for
  /// what the dtype or the rule does not have.
  std::array<std::array<Map, 3>, rule_count> map;
  /// A sum for each row, and one for each column: of one input, or of multiply_by_conjugate of two.
  std::array<Sum, 2> sum_across;
  std::array<Sum, 2> sum_down;
};

/// For the best instruction set that the processor has. All of them give the same bits.
const TileLoops& tile_loops(DType dtype);

}  // namespace gradsum::cpu
