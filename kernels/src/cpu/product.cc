#include "kernels/src/cpu/product.h"

#include <algorithm>
#include <utility>

#include "core/src/parallel.h"
#include "kernels/src/cpu/blocked_product.h"
#include "kernels/src/cpu/onednn.h"

// Threads share a product by tiles of its output, each of which is a smaller product.

namespace gradsum::cpu {
namespace {

/// Waking a thread costs about as much as this many multiply-adds.
constexpr double task_work_min = 1 << 20;
/// An operand's element that is read only once costs as much as this many multiply-adds.
constexpr std::int64_t read_work = 8;
/// Tiles are whole multiples of this on each side, which keeps vectors full.
constexpr std::int64_t side_unit = 16;
/// oneDNN packs as many rows of `a` as it is given, and this many stay in the second-level cache.
constexpr std::int64_t onednn_rows = 384;
/// It also packs `b` anew for each call, which is cheap only while that is in a cache too.
constexpr std::int64_t cached_elements_max = std::int64_t{1} << 18;

std::int64_t divide_up(std::int64_t value, std::int64_t unit) { return (value + unit - 1) / unit; }

/// How many threads the product can keep busy.
std::int64_t threads_for(const MatrixProduct& product, const ThreadPool* pool) {
  if (pool == nullptr) return 1;
  const std::int64_t step =
      product.rows * product.columns + read_work * (product.rows + product.columns);
  const double work = static_cast<double>(product.batch) * static_cast<double>(step) *
                      static_cast<double>(product.depth);
  return static_cast<std::int64_t>(std::clamp<double>(work / task_work_min, 1, pool->size()));
}

struct TileSize {
  std::int64_t rows;
  std::int64_t columns;
};

/// Cuts a matrix into at most `count` tiles, as small and then as square as they can be: each
/// tile packs its rows of `a` and its columns of `b` anew.
TileSize tile_size(const MatrixProduct& product, std::int64_t count) {
  const auto side = [](std::int64_t size, std::int64_t parts) {
    return std::min(size, divide_up(size, parts * side_unit) * side_unit);
  };
  const auto cost = [](const TileSize& tile) {
    return tile.rows * tile.columns + read_work * (tile.rows + tile.columns);
  };
  TileSize best{product.rows, product.columns};
  for (std::int64_t down = 1; down <= count; ++down) {
    const TileSize tile{side(product.rows, down), side(product.columns, count / down)};
    if (cost(tile) < cost(best)) best = tile;
  }
  return best;
}

}  // namespace

void multiply_matrices(const MatrixProduct& product, ThreadPool* pool) {
  const bool with_onednn = onednn_takes(product);
  const BlockedMethod method = blocked_method(product);
  const std::int64_t threads = threads_for(product, pool);
  TileSize size = tile_size(product, divide_up(threads, product.batch));
  if (with_onednn && size.columns >= side_unit &&
      product.depth * size.columns <= cached_elements_max) {
    size.rows = divide_up(size.rows, divide_up(size.rows, onednn_rows));
  }
  const std::int64_t down = divide_up(product.rows, size.rows);
  const std::int64_t across = divide_up(product.columns, size.columns);

  const auto multiply_tiles = [&](std::size_t begin, std::size_t end) {
    for (auto index = static_cast<std::int64_t>(begin); std::cmp_less(index, end); ++index) {
      const std::int64_t matrix = index / (down * across);
      const std::int64_t row = index / across % down * size.rows;
      const std::int64_t column = index % across * size.columns;
      MatrixProduct tile = product;
      tile.batch = 1;
      tile.rows = std::min(size.rows, product.rows - row);
      tile.columns = std::min(size.columns, product.columns - column);
      tile.a = product.a.from(product.dtype, matrix, row, 0);
      tile.b = product.b.from(product.dtype, matrix, 0, column);
      tile.out = product.out.from(product.dtype, matrix, row, column);
      if (with_onednn) {
        onednn_multiply(tile);
      } else {
        blocked_multiply(tile, method);
      }
    }
  };
  parallel_for(threads > 1 ? pool : nullptr,
               static_cast<std::size_t>(product.batch * down * across), 1, multiply_tiles);
}

}  // namespace gradsum::cpu
