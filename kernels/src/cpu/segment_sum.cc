#include "kernels/src/cpu/segment_sum.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/src/dtypes.h"
#include "core/src/memory.h"
#include "core/src/parallel.h"
#include "kernels/src/cpu/halves.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/cpu/scatter_sum.h"
#include "kernels/src/cpu/sum_loops.h"
#include "kernels/src/results.h"

namespace gradsum::cpu {
namespace {

/// Results are handed on in stretches of this size, while they are still in the cache.
constexpr std::size_t stretch_bytes = std::size_t{16} << 10;

std::size_t sum_row_bytes(const SegmentSum& sum) {
  return sum.width * element_bytes(sum_dtype(sum.dtype));
}

/// Does all groups but the hot ones, and calls done(begin, end) after each stretch of groups.
template <class Done>
void sum_cool_groups(const SegmentSum& sum, ThreadPool* pool, const Done& done) {
  const SumLoops loops = sum_loops(sum.dtype);
  const std::span<const std::uint32_t> offsets = sum.segments.offsets;
  const std::size_t row_bytes = sum_row_bytes(sum);
  // A stretch's first targets are not prefetched, so scattered output is done in one.
  const std::size_t stretch =
      sum.targets != nullptr ? offsets.size() : 1 + stretch_bytes / row_bytes;
  const auto group_at = [&](std::size_t index) {
    return static_cast<std::size_t>(std::ranges::lower_bound(offsets, index) - offsets.begin());
  };
  // Tasks share out rows, not groups, whose sizes differ widely.
  parallel_for(pool, offsets.back(), grain_for(row_bytes), [&](std::size_t from, std::size_t to) {
    const Tensor scratch =
        new_result({static_cast<std::int64_t>(scratch_rows * row_bytes / 8 + 1)}, DType::int64);
    const std::size_t last = group_at(to);
    for (std::size_t begin = group_at(from); begin < last; begin += stretch) {
      const std::size_t end = std::min(last, begin + stretch);
      loops.sum_groups(sum, begin, end, scratch.address());
      done(begin, end);
    }
  });
}

/// The unrounded sums of each `piece_rows` of the rows at `positions`.
std::shared_ptr<std::byte> sum_pieces(const SegmentSum& source,
                                      std::span<const std::uint32_t> positions, ThreadPool* pool) {
  std::vector<std::uint32_t> offsets;
  for (std::size_t first = 0; first < positions.size(); first += piece_rows) {
    offsets.push_back(static_cast<std::uint32_t>(first));
  }
  auto sums = allocate(offsets.size() * sum_row_bytes(source));
  offsets.push_back(static_cast<std::uint32_t>(positions.size()));
  sum_cool_groups({.dtype = source.dtype,
                   .width = source.width,
                   .segments = {offsets, positions},
                   .values = source.values,
                   .rows = source.rows,
                   .weights = source.weights,
                   .out = sums.get(),
                   .out_stride_bytes = static_cast<std::ptrdiff_t>(sum_row_bytes(source)),
                   .unrounded = true},
                  pool, [](std::size_t, std::size_t) {});
  return sums;
}

void sum_hot_group(const SegmentSum& sum, std::size_t group, ThreadPool* pool) {
  const auto [offsets, positions] = sum.segments;
  const std::size_t count = offsets[group + 1] - offsets[group];
  const auto sums = sum_pieces(sum, positions.subspan(offsets[group], count), pool);
  std::vector<void*> pieces;
  while (pieces.size() * piece_rows < count) {
    pieces.push_back(sums.get() + pieces.size() * sum_row_bytes(sum));
  }
  add_pairwise(sum_dtype(sum.dtype), pieces, sum.width);
  sum_loops(sum.unrounded ? sum_dtype(sum.dtype) : sum.dtype)
      .round_run(sums.get(), sum.width, sum.accumulate, sum.out_row(group));
}

template <class Done>
void sum_all_groups(const SegmentSum& sum, ThreadPool* pool, const Done& done) {
  const auto [offsets, positions] = sum.segments;
  if (sum.width == 0 || positions.empty()) return;
  // A hot group holds a multiple of piece_rows, so only the groups at those are looked at.
  for (std::size_t index = 0; index < positions.size(); index += piece_rows) {
    const auto next = std::ranges::upper_bound(offsets, index);
    const std::size_t first = *std::prev(next);
    if (*next - first > piece_rows && index - first < piece_rows) {
      sum_hot_group(sum, static_cast<std::size_t>(next - offsets.begin()) - 1, pool);
    }
  }
  sum_cool_groups(sum, pool, done);
}

}  // namespace

void sum_segments(const SegmentSum& sum, ThreadPool* pool) {
  sum_all_groups(sum, pool, [](std::size_t, std::size_t) {});
}

void add_pairwise(DType dtype, std::span<void* const> rows, std::size_t width) {
  const auto add_run = sum_loops(dtype).add_run;
  for (std::size_t step = 1; step < rows.size(); step *= 2) {
    for (std::size_t i = 0; i + step < rows.size(); i += 2 * step) {
      add_run(rows[i + step], width, rows[i]);
    }
  }
}

bool sum_groups(const float* values, Grouping& grouping, std::size_t width, float* out,
                ThreadPool* pool) {
  if (scatter_pays(grouping, width, pool)) return scatter_sum(values, grouping, width, out);
  std::atomic<bool> moderate = true;
  sum_all_groups({.width = width,
                  .segments = grouping.segments(),
                  .values = reinterpret_cast<const std::byte*>(values),
                  .out = reinterpret_cast<std::byte*>(out),
                  .out_stride_bytes = static_cast<std::ptrdiff_t>(width * sizeof(float))},
                 pool, [&](std::size_t begin, std::size_t end) {
                   const std::span sums(out + begin * width, (end - begin) * width);
                   if (!all_below(sums, squarable_max)) moderate = false;
                 });
  return moderate;
}

}  // namespace gradsum::cpu
