#include "kernels/src/cpu/copy.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>

#include "core/src/parallel.h"
#include "kernels/src/cpu/halves.h"
#include "kernels/src/cpu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

/// Further than for other loops: a copy is quick, and repeated rows are in the cache already.
constexpr std::size_t copies_ahead = 3 * rows_ahead;

/// Rows [begin, end) of `out` = those at row_at(i).
template <class RowAt>
HWY_INLINE void copy_rows(const RowAt& row_at, std::size_t begin, std::size_t end,
                          std::size_t row_bytes, void* out) {
  with_lanes<std::uint8_t, 4>(row_bytes, [=](auto d) HWY_ATTR {
    for (std::size_t i = begin; i < HWY_MIN(begin + copies_ahead, end); ++i) {
      prefetch_row(row_at(i), row_bytes);
    }
    for (std::size_t i = begin; i < end; ++i) {
      if (i + copies_ahead < end) prefetch_row(row_at(i + copies_ahead), row_bytes);
      move_row<false>(d, reinterpret_cast<const std::uint8_t*>(row_at(i)), row_bytes,
                      static_cast<std::uint8_t*>(out) + i * row_bytes);
    }
  });
}

void gather_pointed(std::span<const float* const> rows, std::size_t begin, std::size_t end,
                    std::size_t width, float* out) {
  const auto row_at = [=](std::size_t i) -> const void* { return rows[i]; };
  copy_rows(row_at, begin, end, width * sizeof(float), out);
}

void expand_pointed(std::span<const float* const> rows, const std::uint32_t* inverse,
                    std::size_t begin, std::size_t end, std::size_t width, float* out) {
  const auto row_at = [=](std::size_t i) { return rows[inverse[i]]; };
  bool done = false;
  with_lanes<float, 4>(width, [=, &done](auto d) HWY_ATTR {
    if (!short_and_cached(d, width, rows.size())) return;
    const std::size_t last = width - hn::Lanes(d);
    for (std::size_t i = begin; i < end; ++i) {
      const float* from = row_at(i);
      store(d, load(d, from), out + i * width);
      store(d, load(d, from + last), out + i * width + last);
    }
    done = true;
  });
  if (!done) copy_rows(row_at, begin, end, width * sizeof(float), out);
}

/// One core of these Xeons streams more slowly than it stores to lines that it has prefetched.
bool streams_slowly() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
#else
  return false;
#endif
}

/// As expand_pointed, but past the caches where that pays. The rows of `out` are whole cache lines.
void stream_pointed(std::span<const float* const> rows, const std::uint32_t* inverse,
                    std::size_t begin, std::size_t end, std::size_t width, float* out) {
  constexpr std::size_t floats_ahead = 512;
  const bool cached = streams_slowly();
  const hn::CappedTag<float, 16> d;
  const std::size_t row_bytes = width * sizeof(float);
  for (std::size_t i = begin; i < end; ++i) {
    if (i + copies_ahead < end) prefetch_row(rows[inverse[i + copies_ahead]], row_bytes);
    const float* from = rows[inverse[i]];
    float* to = out + i * width;
    for (std::size_t at = 0; at < width; at += hn::Lanes(d)) {
      if (cached) {
        __builtin_prefetch(out + HWY_MIN(i * width + at + floats_ahead, end * width));
        hn::Store(load(d, from + at), d, to + at);
      } else {
        hn::Stream(load(d, from + at), d, to + at);
      }
    }
  }
  hwy::FlushStream();
}

bool copy_below_run(std::span<const float> values, float limit, bool streams, float* out) {
  const hn::CappedTag<float, 16> d;
  const auto bound = hn::Set(d, limit);
  auto below = hn::Zero(d) < bound;
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= values.size(); at += hn::Lanes(d)) {
    const auto x = load(d, values.data() + at);
    below = hn::And(below, hn::Abs(x) < bound);
    streams ? hn::Stream(x, d, out + at) : hn::Store(x, d, out + at);
  }
  hwy::FlushStream();
  std::copy(values.begin() + static_cast<std::ptrdiff_t>(at), values.end(), out + at);
  return hn::AllTrue(d, below) && all_below(values.subspan(at), limit);
}

void copy_indexed(const std::byte* table, std::ptrdiff_t stride_bytes, const std::int64_t* ids,
                  std::size_t begin, std::size_t end, std::size_t row_bytes, void* out) {
  const auto row_at = [=](std::size_t i) -> const void* { return table + ids[i] * stride_bytes; };
  copy_rows(row_at, begin, end, row_bytes, out);
}

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {
namespace {

HWY_EXPORT(gather_pointed);
HWY_EXPORT(expand_pointed);
HWY_EXPORT(stream_pointed);
HWY_EXPORT(copy_below_run);
HWY_EXPORT(copy_indexed);

constexpr std::size_t line_bytes = 64;
/// A result this large would push the rows that it repeats out of the caches.
constexpr std::size_t streamed_bytes_min = std::size_t{8} << 20;

}  // namespace

void gather_rows(std::span<const float* const> rows, std::size_t width, float* out,
                 ThreadPool* pool) {
  if (width == 0) return;
  const auto gather = [&](std::size_t begin, std::size_t end) {
    HWY_DYNAMIC_DISPATCH(gather_pointed)(rows, begin, end, width, out);
  };
  parallel_for(pool, rows.size(), grain_for(width * sizeof(float)), gather);
}

void expand_rows(std::span<const float* const> rows, std::span<const std::uint32_t> inverse,
                 std::size_t begin, std::size_t end, std::size_t width, float* out,
                 ThreadPool* pool) {
  if (width == 0) return;
  const std::size_t row_bytes = width * sizeof(float);
  const bool streams = inverse.size() * row_bytes >= streamed_bytes_min &&
                       (reinterpret_cast<std::uintptr_t>(out) | row_bytes) % line_bytes == 0;
  const auto copy =
      streams ? HWY_DYNAMIC_DISPATCH(stream_pointed) : HWY_DYNAMIC_DISPATCH(expand_pointed);
  parallel_for(pool, end - begin, grain_for(row_bytes), [&](std::size_t from, std::size_t to) {
    copy(rows, inverse.data(), begin + from, begin + to, width, out);
  });
}

bool copy_below(std::span<const float> values, float limit, float* out, ThreadPool* pool) {
  // Threads take whole blocks, so that each part starts on a cache line.
  constexpr std::size_t block = 1024;
  const bool streams = values.size_bytes() >= streamed_bytes_min;
  std::atomic<bool> below = true;
  const auto copy = [&](std::size_t begin, std::size_t end) {
    const std::size_t first = begin * block;
    const auto part = values.subspan(first, std::min(end * block, values.size()) - first);
    if (!HWY_DYNAMIC_DISPATCH(copy_below_run)(part, limit, streams, out + first)) below = false;
  };
  parallel_for(pool, (values.size() + block - 1) / block, grain_for(block * sizeof(float)), copy);
  return below;
}

void gather_table(const std::byte* table, std::ptrdiff_t stride_bytes,
                  std::span<const std::int64_t> ids, std::size_t row_bytes, std::byte* out,
                  ThreadPool* pool) {
  if (row_bytes == 0) return;
  parallel_for(pool, ids.size(), grain_for(row_bytes), [&](std::size_t begin, std::size_t end) {
    HWY_DYNAMIC_DISPATCH(copy_indexed)(table, stride_bytes, ids.data(), begin, end, row_bytes, out);
  });
}

}  // namespace gradsum::cpu
#endif
