// A group's row of the output holds the block that is being summed. A block that is full when the
// next row comes is set aside, and at the end each group's blocks are added pairwise.

#include "kernels/src/cpu/scatter_sum.h"

#include <algorithm>

#include "core/src/parallel.h"
#include "kernels/src/cpu/halves.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/cpu/sum_loops.h"
#include "kernels/src/results.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/scatter_sum.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

/// to = from if `terms` is 0, and otherwise to += from. A branch could not be predicted.
/// Returns each lane's largest magnitude in `to`, as an integer, where a NaN is above all others.
template <bool is_short, class D>
HWY_INLINE auto start_or_add(D d, const float* from, int terms, std::size_t width, float* to) {
  const hn::RebindToSigned<D> di;
  const auto starts = hn::RebindMask(d, hn::Set(di, terms) == hn::Zero(di));
  const auto result = [&](std::size_t at) HWY_ATTR {
    const auto term = load(d, from + at);
    return hn::IfThenElse(starts, term, load(d, to + at) + term);
  };
  const auto magnitude = [&](hn::Vec<D> sum) HWY_ATTR { return hn::BitCast(di, hn::Abs(sum)); };
  const std::size_t last = width - hn::Lanes(d);
  const auto tail = result(last);
  auto largest = magnitude(tail);
  for (std::size_t at = 0; at < (is_short ? 1 : last); at += hn::Lanes(d)) {
    const auto sum = result(at);
    largest = hn::Max(largest, magnitude(sum));
    store(d, sum, to + at);
  }
  store(d, tail, to + last);
  return largest;
}

template <bool is_short, class D>
HWY_INLINE bool sum_blocks_in(D d, const float* values, std::span<const std::uint32_t> inverse,
                              std::size_t width, float* out, FullBlocks& full) {
  std::uint8_t* terms = full.terms;
  const hn::RebindToSigned<D> di;
  auto largest = hn::Zero(di);
  for (std::size_t i = 0; i < inverse.size(); ++i) {
    if constexpr (!is_short) {
      const std::size_t ahead = HWY_MIN(i + 4 * rows_ahead, inverse.size() - 1);
      prefetch_row(out + inverse[ahead] * width, width * sizeof(float));
      prefetch_next(values + ahead * width, width * sizeof(float));
    }
    const std::uint32_t group = inverse[i];
    float* sum = out + group * width;
    int count = terms[group];
    if (HWY_UNLIKELY(count == block_rows)) {
      move_row<false>(d, sum, width, full.rows + full.count * width);
      full.keys[full.count] = (std::uint64_t{group} << 32) | full.count;
      ++full.count;
      count = 0;
    }
    terms[group] = static_cast<std::uint8_t>(count + 1);
    largest = hn::Max(largest, start_or_add<is_short>(d, values + i * width, count, width, sum));
  }
  return hn::AllTrue(di, largest < hn::BitCast(di, hn::Set(d, squarable_max)));
}

/// Returns whether all blocks are below squarable_max.
bool sum_blocks(const float* values, const Grouping& grouping, std::size_t width, float* out,
                FullBlocks& full) {
  bool moderate = true;
  with_lanes<float, 4>(width, [&](auto d) HWY_ATTR {
    moderate = short_and_cached(d, width, grouping.distinct().size())
                   ? sum_blocks_in<true>(d, values, grouping.inverse(), width, out, full)
                   : sum_blocks_in<false>(d, values, grouping.inverse(), width, out, full);
  });
  return moderate;
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(sum_blocks);

bool scatter_sum(const float* values, const Grouping& grouping, std::size_t width, float* out) {
  if (width == 0) return true;
  // One buffer holds the keys, the list of a group's blocks, the rows and the terms.
  const std::size_t most = grouping.inverse().size() / block_rows;
  const std::size_t bytes = most * width * sizeof(float) + grouping.distinct().size();
  const Tensor scratch =
      new_result({static_cast<std::int64_t>(2 * most + 2 + bytes / 8)}, DType::int64);
  FullBlocks full = {.keys = reinterpret_cast<std::uint64_t*>(scratch.address())};
  auto* blocks = reinterpret_cast<void**>(full.keys + most);
  full.rows = reinterpret_cast<float*>(blocks + most + 1);
  full.terms = reinterpret_cast<std::uint8_t*>(full.rows + most * width);
  std::fill_n(full.terms, grouping.distinct().size(), 0);
  bool moderate = HWY_DYNAMIC_DISPATCH(sum_blocks)(values, grouping, width, out, full);
  std::sort(full.keys, full.keys + full.count);
  for (std::size_t i = 0; i < full.count;) {
    std::size_t count = 0;
    const std::size_t group = full.keys[i] >> 32;
    for (; i < full.count && full.keys[i] >> 32 == group; ++i) {
      blocks[count++] = full.rows + static_cast<std::uint32_t>(full.keys[i]) * width;
    }
    blocks[count++] = out + group * width;
    add_pairwise(DType::float32, {blocks, count}, width);
    std::copy_n(static_cast<const float*>(blocks[0]), width, out + group * width);
    moderate = moderate && all_below({out + group * width, width}, squarable_max);
  }
  return moderate;
}

bool scatter_pays(const Grouping& grouping, std::size_t width, const ThreadPool* pool) {
  return pool == nullptr || pool->size() <= 2 ||
         grouping.inverse().size() < 2 * grain_for(width * sizeof(float));
}

}  // namespace gradsum::cpu
#endif
