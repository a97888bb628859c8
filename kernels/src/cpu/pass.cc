// A pass goes tile by tile. The loops want values whose columns are neighbours or all the same, so
// a tile of any other view, or of 16-bit floats, is staged in a buffer that stays in the cache.
//
// The tiles of a group are added up in short runs, the runs of a piece pairwise, and the pieces of
// a group pairwise. Threads share out whole pieces, whose size is fixed.

#include "kernels/src/cpu/pass.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/src/dtypes.h"
#include "core/src/memory.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/tile_loops.h"
#include "kernels/src/cpu/tiling.h"

namespace gradsum::cpu {
namespace {

constexpr std::size_t run_tiles = 16;
constexpr std::size_t piece_tiles = 8 * run_tiles;

/// Shorter runs with gaps between them would leave too many cache lines partly written.
constexpr std::int64_t streamed_run_bytes_min = 1024;
/// Smaller operands are likely to be in a cache already.
constexpr std::int64_t prefetched_bytes_min = std::int64_t{8} << 20;
/// A smaller output may still be in the last-level cache when the next kernel reads it.
constexpr std::int64_t streamed_bytes_min = std::int64_t{32} << 20;

struct alignas(64) Buffer {
  std::array<std::byte, tile_bytes> bytes;
};

Block packed(std::byte* values, Extent extent) {
  return {values, static_cast<std::ptrdiff_t>(extent.columns), 1};
}

/// The part of a tile's extent that is left after its sums.
Extent summed(const Tiling& tiling, Extent extent) {
  return {tiling.sums_rows ? 1 : extent.rows, tiling.sums_columns ? 1 : extent.columns};
}

std::size_t count_of(Extent extent) { return extent.rows * extent.columns; }

Stores stores_for(const Pass& pass) {
  const Formula<Strided>& last = pass.formulas[pass.formula_count - 1];
  const auto item_bytes = static_cast<std::int64_t>(element_bytes(pass.dtype));
  if (pass.shape.elements() < prefetched_bytes_min / item_bytes) return Stores::cached;
  const int rank = pass.shape.rank();
  const bool gapless = last.out.strides[rank - 2] == pass.shape[rank - 1];
  // In place the lines are read anyway, so streaming gains nothing.
  const bool in_place = std::ranges::any_of(
      last.inputs, [&](const Strided& input) { return input.data == last.out.data; });
  const bool long_runs = gapless || pass.shape[rank - 1] * item_bytes >= streamed_run_bytes_min;
  if (!long_runs || in_place) return Stores::cached;
  return pass.shape.elements() < streamed_bytes_min / item_bytes ? Stores::prefetched
                                                                 : Stores::streaming;
}

/// One thread's way through consecutive tiles.
class Walker {
 public:
  Walker(const Pass& pass, const Tiling& tiling, std::size_t tile)
      : pass_(pass),
        tiling_(tiling),
        loops_(tile_loops(pass.dtype)),
        cursor_(pass, tiling, tile),
        widens_(is_half(pass.dtype)),
        stores_(stores_for(pass)) {}
  ~Walker() {
    if (stores_ == Stores::streaming) hwy::FlushStream();
  }

  /// For a pass without sums.
  void map_tiles(std::size_t count) {
    for (std::size_t tile = 0; tile < count; ++tile) finish_tile(0);
  }

  void sum_group() {
    const Target target = group_target();
    if (is_direct(target.block) && target.extent.rows == 1 && !target.accumulate) {
      sum_tiles(tiling_.group_tiles, target.block.data);
      return;
    }
    Buffer sums;
    sum_tiles(tiling_.group_tiles, sums.bytes.data());
    deliver(sums.bytes.data(), target);
  }

  // NOLINTNEXTLINE(misc-no-recursion): each level halves a piece.
  void sum_tiles(std::size_t count, std::byte* sums) {
    if (count <= run_tiles) {
      for (std::size_t tile = 0; tile < count; ++tile) {
        sum_tile(tile > 0, sums);
        finish_tile(1);
      }
      return;
    }
    const std::size_t values = count_of(summed(tiling_, cursor_.extent()));
    const std::size_t left = std::bit_floor(count - 1);
    Buffer right;
    sum_tiles(left, sums);
    sum_tiles(count - left, right.bytes.data());
    add_to(sums, right.bytes.data(), values);
  }

  /// Completes the group at the cursor from the sums of its pieces, which it uses up.
  void join_pieces(std::byte* sums, std::size_t pieces, std::size_t piece_bytes) {
    const Target target = group_target();
    for (std::size_t gap = 1; gap < pieces; gap *= 2) {
      for (std::size_t at = 0; at + gap < pieces; at += 2 * gap) {
        add_to(sums + at * piece_bytes, sums + (at + gap) * piece_bytes, count_of(target.extent));
      }
    }
    deliver(sums, target);
  }

 private:
  using Blocks = std::array<Block, inputs_max>;

  struct Target {
    Block block;
    Extent extent;
    bool accumulate;
  };

  void loop(Rule rule, const Block* inputs, const Block& out, Extent extent,
            std::size_t repeated = 0, Stores stores = Stores::cached) const {
    loops_.map[static_cast<std::size_t>(rule)][repeated](inputs, out, extent, stores);
  }

  bool is_direct(const Block& block) const { return !widens_ && block.column_stride == 1; }

  /// A column of sums comes back as a row, which the loops go through faster.
  Target group_target() const {
    const Formula<Strided>& formula = pass_.formulas[0];
    const Block block = cursor_.block(formula.out);
    const Extent extent = summed(tiling_, cursor_.extent());
    if (extent.columns > 1) return {block, extent, formula.accumulate};
    return {{block.data, 0, block.row_stride}, {1, extent.rows}, formula.accumulate};
  }

  /// The block as values with a column stride of 0 or 1. What it repeats is staged once.
  Block values_of(const Block& block, Extent extent, Buffer& buffer) const {
    if (!widens_ && (block.column_stride == 0 || block.column_stride == 1)) return block;
    if (block.row_stride == 0) extent.rows = 1;
    Block values = packed(buffer.bytes.data(), extent);
    if (block.column_stride == 0) {
      loops_.read({block.data, 0, block.row_stride}, values, {1, extent.rows});
      values = {values.data, 1, 0};
    } else {
      loops_.read(block, values, extent);
    }
    if (block.row_stride == 0) values.row_stride = 0;
    return values;
  }

  Blocks inputs_of(const Formula<Strided>& formula, Extent extent) {
    Blocks inputs;
    for (std::size_t i = 0; i < arity(formula.rule); ++i) {
      inputs[i] = values_of(cursor_.block(formula.inputs[i]), extent, staged_[i]);
    }
    return inputs;
  }

  /// out = rule(inputs). A repeated input for which there is no loop is first written out in full.
  void map(Rule rule, Blocks& inputs, const Block& out, Extent extent, Stores stores) {
    std::size_t repeated = 0;
    for (std::size_t i = 0; i < arity(rule); ++i) {
      if (inputs[i].column_stride != 0) continue;
      if (repeated == 0 && arity(rule) < 3) {
        repeated = i + 1;
      } else {
        const Block full = packed(expanded_[i].bytes.data(), extent);
        loop(Rule::copy, &inputs[i], full, extent, 1);
        inputs[i] = full;
      }
    }
    loop(rule, inputs.data(), out, extent, repeated, stores);
  }

  /// The rule's results for the tile, as values with a column stride of 1.
  Block results_of(Rule rule, Blocks& inputs, Extent extent) {
    if (rule == Rule::copy && inputs[0].column_stride == 1) return inputs[0];
    const Block results = packed(results_.bytes.data(), extent);
    map(rule, inputs, results, extent, Stores::cached);
    return results;
  }

  void add_to(std::byte* sums, std::byte* more, std::size_t count) const {
    const std::array<Block, 2> terms = {{{sums, 0, 1}, {more, 0, 1}}};
    loop(Rule::add, terms.data(), terms[0], {1, count});
  }

  void deliver(std::byte* values, const Target& target) {
    deliver(packed(values, target.extent), target);
  }

  void deliver(const Block& values, const Target& target) {
    const auto& [out, extent, accumulate] = target;
    if (is_direct(out)) {
      const std::array<Block, 2> terms = {values, out};
      loop(accumulate ? Rule::add : Rule::copy, terms.data(), out, extent);
    } else if (accumulate) {
      const std::array<Block, 2> terms = {values, packed(expanded_[0].bytes.data(), extent)};
      loops_.read(out, terms[1], extent);
      loop(Rule::add, terms.data(), terms[1], extent);
      loops_.write(terms[1], out, extent);
    } else {
      loops_.write(values, out, extent);
    }
  }

  /// Evaluates the formulas from `first` on, which do not sum, and moves to the next tile.
  void finish_tile(std::size_t first) {
    for (std::size_t i = first; i < pass_.formula_count; ++i) {
      const Formula<Strided>& formula = pass_.formulas[i];
      const Extent extent = cursor_.extent();
      Blocks inputs = inputs_of(formula, extent);
      const Block out = cursor_.block(formula.out);
      if (is_direct(out) && !formula.accumulate) {
        map(formula.rule, inputs, out, extent, stores_);
      } else {
        deliver(results_of(formula.rule, inputs, extent), {out, extent, formula.accumulate});
      }
    }
    cursor_.advance();
  }

  void sum_tile(bool accumulate, std::byte* sums) {
    const Rule rule = pass_.formulas[0].rule;
    const Extent extent = cursor_.extent();
    Blocks terms = inputs_of(pass_.formulas[0], extent);
    const bool fused = (tiling_.sums_rows || tiling_.sums_columns) &&
                       rule == Rule::multiply_by_conjugate && terms[0].column_stride == 1 &&
                       terms[1].column_stride == 1;
    if (!fused) terms[0] = results_of(rule, terms, extent);
    const std::size_t form = fused ? 1 : 0;
    if (tiling_.sums_rows && tiling_.sums_columns) {
      const Block row_sums{expanded_[0].bytes.data(), 0, 1};
      loops_.sum_across[form](terms.data(), extent, false, row_sums.data);
      loops_.sum_across[0](&row_sums, {1, extent.rows}, accumulate, sums);
    } else if (tiling_.sums_columns) {
      loops_.sum_across[form](terms.data(), extent, accumulate, sums);
    } else if (tiling_.sums_rows) {
      loops_.sum_down[form](terms.data(), extent, accumulate, sums);
    } else {
      terms[1] = packed(sums, extent);
      loop(accumulate ? Rule::add : Rule::copy, terms.data(), terms[1], extent);
    }
  }

  const Pass& pass_;
  const Tiling& tiling_;
  const TileLoops& loops_;
  TileCursor cursor_;
  bool widens_;
  Stores stores_;
  std::array<Buffer, inputs_max> staged_;
  /// Scratch within one call of map, deliver or sum_tile.
  std::array<Buffer, inputs_max> expanded_;
  Buffer results_;
};

/// For groups of more than one piece.
void sum_in_pieces(const Pass& pass, const Tiling& tiling, ThreadPool* pool) {
  const std::size_t value_bytes = element_bytes(sum_dtype(pass.dtype));
  const std::size_t pieces = (tiling.group_tiles + piece_tiles - 1) / piece_tiles;
  const std::size_t piece_bytes = count_of(summed(tiling, tiling.extent)) * value_bytes;
  const auto sums = allocate(tiling.groups * pieces * piece_bytes);
  const auto sum_pieces = [&](std::size_t begin, std::size_t end) {
    Walker walker(pass, tiling, begin / pieces * tiling.group_tiles + begin % pieces * piece_tiles);
    for (std::size_t piece = begin; piece < end; ++piece) {
      walker.sum_tiles(std::min(piece_tiles, tiling.group_tiles - piece % pieces * piece_tiles),
                       sums.get() + piece * piece_bytes);
    }
  };
  parallel_for(pool, tiling.groups * pieces,
               grain_for(piece_tiles * count_of(tiling.extent) * value_bytes), sum_pieces);
  for (std::size_t group = 0; group < tiling.groups; ++group) {
    Walker(pass, tiling, group * tiling.group_tiles)
        .join_pieces(sums.get() + group * pieces * piece_bytes, pieces, piece_bytes);
  }
}

}  // namespace

void run_pass(const Pass& pass, ThreadPool* pool) {
  const Tiling tiling(pass);
  if (tiling.group_tiles > piece_tiles) {
    sum_in_pieces(pass, tiling, pool);
    return;
  }
  const std::size_t group_bytes =
      tiling.group_tiles * count_of(tiling.extent) * element_bytes(pass.dtype);
  parallel_for(pool, tiling.groups, grain_for(group_bytes),
               [&](std::size_t begin, std::size_t end) {
                 Walker walker(pass, tiling, begin * tiling.group_tiles);
                 if (tiling.sums) {
                   for (std::size_t group = begin; group < end; ++group) walker.sum_group();
                 } else {
                   walker.map_tiles(end - begin);
                 }
               });
}

}  // namespace gradsum::cpu
