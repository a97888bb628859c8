// Vector helpers, compiled once for each of Highway's targets.
//
// A row is covered by whole vectors no wider than itself, the last of which may overlap the one
// before. So no loop has a scalar tail or touches a byte outside its row. A loop that works in
// place computes that last vector first and stores it last.

#if defined(GRADSUM_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADSUM_LANES_INL_H
#undef GRADSUM_LANES_INL_H
#else
#define GRADSUM_LANES_INL_H
#endif

#include <gradsum/core/dtype.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// How far ahead scattered rows are asked for: enough to cover a miss to memory.
constexpr std::size_t rows_ahead = 16;

/// Calls body(tag) with the widest vector of `T` that fits in `width`, which is at least 1. The
/// candidates are the full vector, its halves down to `halves_min` lanes, and a single lane.
template <class T, std::size_t halves_min = 2,
          std::size_t lanes = hn::MaxLanes(hn::ScalableTag<T>()), class Body>
HWY_INLINE void with_lanes(std::size_t width, const Body& body) {
  if constexpr (lanes > 1) {
    constexpr std::size_t fewer = lanes / 2 >= halves_min ? lanes / 2 : 1;
    if (width < lanes) {
      with_lanes<T, halves_min, fewer>(width, body);
      return;
    }
  }
  body(hn::CappedTag<T, lanes>());
}

/// Whether a row is at most two vectors and `rows` of them stay in a core's own cache. The loop
/// within a row, and prefetching, would then cost as much as the work.
template <class D>
HWY_INLINE bool short_and_cached(D d, std::size_t width, std::size_t rows) {
  constexpr std::size_t cached_bytes_max = std::size_t{256} << 10;
  return width <= 2 * hn::Lanes(d) && rows * width * sizeof(hn::TFromD<D>) <= cached_bytes_max;
}

/// The hardware prefetcher takes over on longer rows.
HWY_INLINE void prefetch_row(const void* row, std::size_t bytes) {
  constexpr std::size_t line_bytes = 64;
  const auto* first = static_cast<const char*>(row);
  __builtin_prefetch(first);
  __builtin_prefetch(first + bytes - 1);
  if (bytes <= line_bytes) return;
  __builtin_prefetch(first + line_bytes);
  if (HWY_LIKELY(bytes <= 2 * line_bytes)) return;
  for (std::size_t at = 2 * line_bytes; at < HWY_MIN(bytes, 16 * line_bytes); at += line_bytes) {
    __builtin_prefetch(first + at);
  }
}

/// For rows that follow each other. The hardware prefetcher alone falls behind on short ones, whose
/// last vector is read first.
HWY_INLINE void prefetch_next(const void* row, std::size_t bytes) {
  constexpr std::size_t line_bytes = 64;
  const auto* first = static_cast<const char*>(row);
  __builtin_prefetch(first);
  __builtin_prefetch(first + bytes / 2);
  if (HWY_UNLIKELY(bytes > 2 * line_bytes)) prefetch_row(row, bytes);
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> value, hn::TFromD<D>* to) {
  hn::StoreU(value, d, to);
}

// The 16-bit conversions are those of core/src/half.h, lane by lane. Highway's own truncate, or on
// some targets lose infinities.

template <class D, class Half>
HWY_INLINE auto load_bits(D /*d*/, const Half* from) {
  const hn::Rebind<std::uint16_t, D> narrow;
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(narrow, &from->bits));
}

/// Each lane of `bits` is in [0, 65535].
template <class D, class Half>
HWY_INLINE void store_bits(D /*d*/, hn::Vec<hn::RebindToSigned<D>> bits, Half* to) {
  const hn::Rebind<std::uint16_t, D> narrow;
  hn::StoreU(hn::DemoteTo(narrow, bits), narrow, &to->bits);
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const BFloat16* from) {
  return hn::BitCast(d, hn::ShiftLeft<16>(load_bits(d, from)));
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> value, BFloat16* to) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, value);
  const auto upper = hn::ShiftRight<16>(bits);
  const auto rounded = hn::ShiftRight<16>(bits + hn::Set(du, 0x7fff) + (upper & hn::Set(du, 1)));
  const auto nan = hn::RebindMask(du, hn::IsNaN(value));
  const auto result = hn::IfThenElse(nan, upper | hn::Set(du, 0x40), rounded);
  store_bits(d, hn::BitCast(hn::RebindToSigned<D>(), result), to);
}

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const Float16* from) {
  const hn::RebindToSigned<D> di;
  const auto bits = load_bits(d, from);
  const auto magnitude = bits & hn::Set(di, 0x7fff);
  const auto rebias = hn::Set(di, 112 << 23);
  const auto normal = hn::ShiftLeft<13>(magnitude) + rebias +
                      hn::IfThenElseZero(magnitude > hn::Set(di, 0x7bff), rebias);
  const auto tiny = hn::BitCast(di, hn::ConvertTo(d, magnitude) * hn::Set(d, 0x1p-24F));
  const auto result = hn::IfThenElse(magnitude < hn::Set(di, 0x400), tiny, normal);
  return hn::BitCast(d, result | hn::ShiftLeft<16>(bits ^ magnitude));
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> value, Float16* to) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, value);
  const auto magnitude = bits & hn::Set(di, 0x7fffffff);
  const auto upper = hn::ShiftRight<13>(magnitude);
  const auto normal =
      hn::ShiftRight<13>(magnitude - hn::Set(di, (112 << 23) - 0xfff) + (upper & hn::Set(di, 1)));
  const auto half = hn::Set(d, 0.5F);
  const auto tiny = hn::BitCast(di, hn::BitCast(d, magnitude) + half) - hn::BitCast(di, half);
  const auto number = hn::IfThenElse(magnitude < hn::Set(di, 113 << 23), tiny,
                                     hn::Min(normal, hn::Set(di, 0x7c00)));
  const auto nan = hn::Set(di, 0x7e00) | (upper & hn::Set(di, 0x3ff));
  const auto result = hn::IfThenElse(magnitude > hn::Set(di, 0x7f800000), nan, number);
  store_bits(d, result | (hn::ShiftRight<16>(bits) & hn::Set(di, 0x8000)), to);
}

/// to = from, or to += from, in the lanes of `d`. The rows are the same or do not overlap.
template <bool add, class D, class From, class To>
HWY_INLINE void move_row(D d, const From* from, std::size_t width, To* to) {
  const auto result = [&](std::size_t at) HWY_ATTR {
    if constexpr (add) {
      return load(d, to + at) + load(d, from + at);
    } else {
      return load(d, from + at);
    }
  };
  const std::size_t last = width - hn::Lanes(d);
  const auto tail = result(last);
  for (std::size_t at = 0; at < last; at += hn::Lanes(d)) store(d, result(at), to + at);
  store(d, tail, to + last);
}

}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
