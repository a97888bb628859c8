#include "kernels/src/cpu/sum_loops.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/src/cpu/reals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/sum_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

/// Only float32 is worth the code for every size of vector.
template <class T, class Body>
HWY_INLINE void with_sum_lanes(std::size_t width, const Body& body) {
  with_lanes<Sum<T>, std::is_same_v<T, float> ? 4 : HWY_MAX_BYTES>(width, body);
}

template <class T>
struct WeightedRow {
  const T* first;
  Sum<T> weight;

  WeightedRow operator+(std::size_t offset) const { return {first + offset, weight}; }
};

using HWY_NAMESPACE::load;

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, WeightedRow<T> row) {
  return load(d, row.first) * hn::Set(d, row.weight);
}

/// Four vectors of a row, from `start` on. Those that would pass the row's end repeat its last.
template <class D>
class Tile {
 public:
  static constexpr std::size_t width = 4 * hn::MaxLanes(D());

  HWY_INLINE Tile(std::size_t start, std::size_t last)
      : at0_(HWY_MIN(start, last)),
        at1_(HWY_MIN(start + width / 4, last)),
        at2_(HWY_MIN(start + width / 2, last)),
        at3_(HWY_MIN(start + width / 4 * 3, last)) {}

  template <class RowAt>
  HWY_INLINE void sum(const RowAt& row_at, std::size_t count) {
    const D d;
    auto row = row_at(0);
    sum0_ = load(d, row + at0_);
    sum1_ = load(d, row + at1_);
    sum2_ = load(d, row + at2_);
    sum3_ = load(d, row + at3_);
    for (std::size_t i = 1; i < count; ++i) {
      row = row_at(i);
      sum0_ = sum0_ + load(d, row + at0_);
      sum1_ = sum1_ + load(d, row + at1_);
      sum2_ = sum2_ + load(d, row + at2_);
      sum3_ = sum3_ + load(d, row + at3_);
    }
  }

  HWY_INLINE void write(hn::TFromD<D>* out) const {
    store(D(), sum0_, out + at0_);
    store(D(), sum1_, out + at1_);
    store(D(), sum2_, out + at2_);
    store(D(), sum3_, out + at3_);
  }

  /// `out` is aligned for the vectors.
  HWY_INLINE void stream(hn::TFromD<D>* out) const {
    hn::Stream(sum0_, D(), out + at0_);
    hn::Stream(sum1_, D(), out + at1_);
    hn::Stream(sum2_, D(), out + at2_);
    hn::Stream(sum3_, D(), out + at3_);
  }

 private:
  std::size_t at0_, at1_, at2_, at3_;
  hn::Vec<D> sum0_{}, sum1_{}, sum2_{}, sum3_{};
};

/// out = row_at(0) + ... + row_at(count - 1), in registers. `out` may be one of the rows.
/// `first_visit` stands in for `row_at` the first time that each row is read.
template <class D, class FirstVisit, class RowAt>
HWY_INLINE void sum_rows(D d, const FirstVisit& first_visit, const RowAt& row_at, std::size_t count,
                         std::size_t width, hn::TFromD<D>* out) {
  const std::size_t tail_start = (width - 1) / Tile<D>::width * Tile<D>::width;
  Tile<D> tail(tail_start, width - hn::Lanes(d));
  tail.sum(first_visit, count);
  for (std::size_t start = 0; start < tail_start; start += Tile<D>::width) {
    Tile<D> tile(start, start + Tile<D>::width);
    tile.sum(row_at, count);
    tile.write(out);
  }
  tail.write(out);
}

template <class T, class D>
class GroupSummer {
 public:
  GroupSummer(const SegmentSum& sum, Sum<T>* scratch) : sum_(sum), scratch_(scratch) {}

  void run(std::size_t begin, std::size_t end) {
    const std::uint32_t* offsets = sum_.segments.offsets.data();
    for (std::size_t group = begin; group < end; ++group) {
      if (sum_.targets != nullptr && group + rows_ahead < end) {
        prefetch_row(sum_.out_row(group + rows_ahead), sum_.width * sizeof(T));
      }
      const std::size_t count = offsets[group + 1] - offsets[group];
      if (count <= piece_rows) sum_group(offsets[group], count, sum_.out_row(group));
    }
  }

 private:
  static constexpr bool rounds = !std::is_same_v<T, Sum<T>>;

  HWY_INLINE const T* row(std::size_t index) const {
    const std::size_t position = sum_.segments.positions[index];
    if (sum_.rows != nullptr) return reinterpret_cast<const T*>(sum_.rows[position]);
    return reinterpret_cast<const T*>(sum_.values) + position * sum_.width;
  }

  /// Every row that is summed asks for one further on.
  HWY_INLINE void prefetch_after(std::size_t index) const {
    const std::size_t ahead = HWY_MIN(index + 2 * rows_ahead, sum_.segments.positions.size() - 1);
    prefetch_row(row(ahead), sum_.width * sizeof(T));
  }

  HWY_INLINE void sum_group(std::size_t first, std::size_t count, void* out) const {
    if (count == 1 && !(rounds && sum_.unrounded) && sum_.weights == nullptr) {
      prefetch_after(first);
      if (sum_.accumulate) {
        move_row<true>(D(), row(first), sum_.width, static_cast<T*>(out));
      } else if constexpr (rounds) {
        std::memcpy(out, row(first), sum_.width * sizeof(T));
      } else {
        move_row<false>(D(), row(first), sum_.width, static_cast<T*>(out));
      }
      return;
    }
    const bool direct = !sum_.accumulate && (!rounds || sum_.unrounded);
    sum_pairwise(first, count, direct ? static_cast<Sum<T>*>(out) : scratch_,
                 scratch_ + sum_.width);
    if (sum_.accumulate) {
      move_row<true>(D(), scratch_, sum_.width, static_cast<T*>(out));
    } else if (!direct) {
      move_row<false>(D(), scratch_, sum_.width, static_cast<T*>(out));
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): at most pairwise_levels deep.
  HWY_NOINLINE void sum_pairwise(std::size_t first, std::size_t count, Sum<T>* out,
                                 Sum<T>* spare) const {
    if (count <= block_rows && sum_.weights != nullptr) {
      const auto row_at = [&](std::size_t i) HWY_ATTR {
        const auto* weights = reinterpret_cast<const Sum<T>*>(sum_.weights);
        return WeightedRow<T>{row(first + i), weights[sum_.segments.positions[first + i]]};
      };
      for (std::size_t i = 0; i < count; ++i) prefetch_after(first + i);
      sum_rows(D(), row_at, row_at, count, sum_.width, out);
      return;
    }
    if (count <= block_rows) {
      const auto row_at = [&](std::size_t i) HWY_ATTR { return row(first + i); };
      const auto first_visit = [&](std::size_t i) HWY_ATTR {
        prefetch_after(first + i);
        return row(first + i);
      };
      sum_rows(D(), first_visit, row_at, count, sum_.width, out);
      return;
    }
    const std::size_t left = std::bit_floor(count - 1);
    sum_pairwise(first, left, out, spare);
    sum_pairwise(first + left, count - left, spare, spare + sum_.width);
    move_row<true>(D(), spare, sum_.width, out);
  }

  SegmentSum sum_;
  Sum<T>* scratch_;
};

template <class T>
void sum_groups(const SegmentSum& sum, std::size_t begin, std::size_t end, void* scratch) {
  with_sum_lanes<T>(sum.width, [&](auto d) HWY_ATTR {
    GroupSummer<T, decltype(d)>(sum, static_cast<Sum<T>*>(scratch)).run(begin, end);
  });
}

template <class T>
HWY_NOINLINE void sum_runs(std::span<const std::byte* const> runs, std::size_t offset,
                           std::size_t length, void* sums) {
  const auto row_at = [=](std::size_t i) { return reinterpret_cast<const T*>(runs[i]) + offset; };
  with_lanes<Sum<T>, HWY_MAX_BYTES>(length, [&](auto d) HWY_ATTR {
    sum_rows(d, row_at, row_at, runs.size(), length, static_cast<Sum<T>*>(sums));
  });
}

template <class T>
void stream_runs(std::span<const std::byte* const> runs, std::size_t offset, std::size_t length,
                 void* sums) {
  using Wide = Tile<hn::ScalableTag<Sum<T>>>;
  constexpr std::size_t line_bytes = 64;
  const auto row_at = [=](std::size_t i) { return reinterpret_cast<const T*>(runs[i]) + offset; };
  auto* out = static_cast<Sum<T>*>(sums);
  std::size_t at =
      HWY_MIN(length, -reinterpret_cast<std::uintptr_t>(out) % line_bytes / sizeof(Sum<T>));
  if (at > 0) sum_runs<T>(runs, offset, at, out);
  for (; at + Wide::width <= length; at += Wide::width) {
    Wide tile(at, at + Wide::width);
    tile.sum(row_at, runs.size());
    tile.stream(out);
  }
  hwy::FlushStream();
  if (at < length) sum_runs<T>(runs, offset + at, length - at, out + at);
}

template <class T>
void add_run(const void* run, std::size_t length, void* sums) {
  with_sum_lanes<T>(length, [&](auto d) HWY_ATTR {
    move_row<true>(d, static_cast<const T*>(run), length, static_cast<Sum<T>*>(sums));
  });
}

template <class T>
void round_run(const void* sums, std::size_t length, bool accumulate, void* out) {
  with_lanes<Sum<T>, HWY_MAX_BYTES>(length, [&](auto d) HWY_ATTR {
    if (accumulate) {
      move_row<true>(d, static_cast<const Sum<T>*>(sums), length, static_cast<T*>(out));
    } else {
      move_row<false>(d, static_cast<const Sum<T>*>(sums), length, static_cast<T*>(out));
    }
  });
}

template <class T>
constexpr SumLoops loops_of = {sum_groups<T>, sum_runs<T>, stream_runs<T>, add_run<T>,
                               round_run<T>};

SumLoops choose_loops(DType dtype) {
  return visit_reals(dtype, [](auto type) { return loops_of<typename decltype(type)::type>; });
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(choose_loops);

SumLoops sum_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_loops)(dtype); }

}  // namespace gradsum::cpu
#endif
