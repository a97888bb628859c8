#include "kernels/src/cpu/dense_sum.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/src/dtypes.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/sum_loops.h"

namespace gradsum::cpu {
namespace {

/// Sums that cannot go straight to the output wait in a tile that stays in the first-level cache.
constexpr std::size_t tile_bytes = std::size_t{8} << 10;

/// So much input pushes the output out of the cache anyway. Writing past the cache then saves
/// reading the output's old bytes.
constexpr std::size_t streamed_input_bytes_min = std::size_t{64} << 20;

/// Adds the part of a sparse term that lies in elements [begin, end) to the sums of those.
void add_sparse(const SumLoops& loops, const Term& term, std::size_t width, std::size_t item_bytes,
                std::size_t begin, std::size_t end, std::byte* sums) {
  const auto first = std::ranges::lower_bound(term.ids, static_cast<std::int64_t>(begin / width));
  for (auto row = static_cast<std::size_t>(first - term.ids.begin()); row < term.ids.size();
       ++row) {
    const std::size_t start = static_cast<std::size_t>(term.ids[row]) * width;
    if (start >= end) break;
    const std::size_t from = std::max(start, begin);
    loops.add_run(term.values + (row * width + from - start) * item_bytes,
                  std::min(start + width, end) - from, sums + (from - begin) * item_bytes);
  }
}

}  // namespace

void sum_terms(DType dtype, std::span<const Term> terms, std::size_t length, std::size_t width,
               std::byte* out, ThreadPool* pool) {
  const SumLoops loops = sum_loops(dtype);
  const SumLoops sparse_loops = sum_loops(sum_dtype(dtype));
  const std::size_t item_bytes = element_bytes(dtype);
  const std::size_t sum_bytes = element_bytes(sum_dtype(dtype));

  // The dense terms before the first sparse one are added in registers.
  std::vector<const std::byte*> leading;
  for (const Term& term : terms) {
    if (term.sparse) break;
    leading.push_back(term.values);
  }
  const std::span<const Term> rest = terms.subspan(leading.size());
  if (!is_half(dtype) && rest.empty() && std::ranges::find(leading, out) == leading.end() &&
      leading.size() * length * item_bytes >= streamed_input_bytes_min) {
    parallel_for(pool, length, grain_for(item_bytes), [&](std::size_t first, std::size_t last) {
      loops.stream_runs(leading, first, last - first, out + first * item_bytes);
    });
    return;
  }
  const bool direct = !is_half(dtype) && std::ranges::none_of(rest, [&](const Term& term) {
    return term.values == out;
  });

  const auto sum_range = [&](std::size_t first, std::size_t last) {
    alignas(64) std::array<std::byte, tile_bytes> tile;
    for (std::size_t begin = first; begin < last; begin += tile_bytes / sum_bytes) {
      const std::size_t count = std::min(last - begin, tile_bytes / sum_bytes);
      std::byte* sums = direct ? out + begin * item_bytes : tile.data();
      if (leading.empty()) {
        std::memset(sums, 0, count * sum_bytes);
      } else {
        loops.sum_runs(leading, begin, count, sums);
      }
      for (const Term& term : rest) {
        if (term.sparse) {
          add_sparse(sparse_loops, term, width, sum_bytes, begin, begin + count, sums);
        } else {
          loops.add_run(term.values + begin * item_bytes, count, sums);
        }
      }
      if (!direct) loops.round_run(sums, count, false, out + begin * item_bytes);
    }
  };
  parallel_for(pool, length, grain_for(item_bytes), sum_range);
}

}  // namespace gradsum::cpu
