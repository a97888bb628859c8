// A group's row of the output holds the block that is being summed. A block that is full when the
// next row comes is set aside, and at the end each group's blocks are added pairwise.

#include "kernels/src/cpu/scatter_sum.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/src/parallel.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/cpu/sum_loops.h"
#include "kernels/src/results.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/scatter_sum.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {

/// to = from if `terms` is 0, and otherwise to += from. A branch could not be predicted.
/// Returns zeros, or a NaN in some lane unless all of `to` is finite.
template <class D>
HWY_INLINE hn::Vec<D> start_or_add(D d, const float* from, int terms, std::size_t width,
                                   float* to) {
  const hn::RebindToSigned<D> di;
  const auto starts = hn::RebindMask(d, hn::Set(di, terms) == hn::Zero(di));
  const auto result = [&](std::size_t at) HWY_ATTR {
    const auto term = load(d, from + at);
    return hn::IfThenElse(starts, term, load(d, to + at) + term);
  };
  const std::size_t last = width - hn::Lanes(d);
  const auto tail = result(last);
  auto bad = hn::Sub(tail, tail);
  for (std::size_t at = 0; at < last; at += hn::Lanes(d)) {
    const auto sum = result(at);
    bad = hn::Or(bad, hn::Sub(sum, sum));
    store(d, sum, to + at);
  }
  store(d, tail, to + last);
  return bad;
}

/// Returns the group and the place of each block that it has set aside in `spare`. `finite` says
/// whether all blocks are.
std::vector<std::pair<std::uint32_t, float*>> sum_blocks(const float* values,
                                                         const Grouping& grouping,
                                                         std::size_t width, float* out,
                                                         float* spare, bool& finite) {
  const std::span<const std::uint32_t> inverse = grouping.inverse();
  std::vector<std::uint8_t> counts(grouping.distinct().size());
  std::vector<std::pair<std::uint32_t, float*>> full(inverse.size() / block_rows);
  auto* next = full.data();
  with_lanes<float, 4>(width, [=, &next, &finite, terms = counts.data()](auto d) HWY_ATTR {
    float* place = spare;
    auto bad = hn::Zero(d);
    for (std::size_t i = 0; i < inverse.size(); ++i) {
      const std::size_t ahead = HWY_MIN(i + 2 * rows_ahead, inverse.size() - 1);
      prefetch_row(out + inverse[ahead] * width, width * sizeof(float));
      prefetch_next(values + ahead * width, width * sizeof(float));
      const std::uint32_t group = inverse[i];
      float* sum = out + group * width;
      int count = terms[group];
      if (HWY_UNLIKELY(count == block_rows)) {
        move_row<false>(d, sum, width, place);
        *next++ = {group, place};
        place += width;
        count = 0;
      }
      terms[group] = static_cast<std::uint8_t>(count + 1);
      bad = hn::Or(bad, start_or_add(d, values + i * width, count, width, sum));
    }
    finite = hn::AllTrue(d, bad == hn::Zero(d));
  });
  full.resize(static_cast<std::size_t>(next - full.data()));
  return full;
}

}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(sum_blocks);

bool scatter_sum(const float* values, const Grouping& grouping, std::size_t width, float* out) {
  if (width == 0) return true;
  const Tensor spare = new_result(
      {static_cast<std::int64_t>(grouping.inverse().size() / block_rows * width)}, DType::float32);
  bool finite = true;
  auto full =
      HWY_DYNAMIC_DISPATCH(sum_blocks)(values, grouping, width, out, spare.data<float>(), finite);
  std::ranges::sort(full);
  std::vector<void*> blocks;
  for (auto block = full.begin(); block != full.end(); blocks.clear()) {
    const std::uint32_t group = block->first;
    for (; block != full.end() && block->first == group; ++block) blocks.push_back(block->second);
    blocks.push_back(out + group * width);
    add_pairwise(DType::float32, blocks, width);
    std::copy_n(static_cast<const float*>(blocks.front()), width, out + group * width);
    finite = finite && all_finite({out + group * width, width});
  }
  return finite;
}

bool scatter_pays(const Grouping& grouping, std::size_t width, const ThreadPool* pool) {
  return pool == nullptr || pool->size() == 1 ||
         grouping.inverse().size() < 2 * grain_for(width * sizeof(float));
}

}  // namespace gradsum::cpu
#endif
