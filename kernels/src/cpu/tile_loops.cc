#include "kernels/src/cpu/tile_loops.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/src/dtypes.h"
#include "core/src/fail.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/src/cpu/tile_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/src/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradsum::cpu::HWY_NAMESPACE {
namespace {

#undef GRADSUM_ELEMENT_RULE
#define GRADSUM_ELEMENT_RULE HWY_INLINE
#include "kernels/src/arithmetic_rules-inl.h"

/// The narrowest streaming store, which needs only the alignment that malloc gives.
constexpr std::size_t stream_bytes = 16;
/// How far ahead a loop over large operands asks for them. The hardware prefetcher alone falls
/// behind.
constexpr std::uintptr_t ahead_bytes = 4096;

// Operations that Highway's scalar target lacks are left unqualified, so that they are only looked
// up where vectors have the lanes for them.

template <class D>
struct Vector {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;
  static constexpr std::size_t lanes = hn::MaxLanes(D());

  static HWY_INLINE V load(const T* from) { return hn::LoadU(D(), from); }
  static HWY_INLINE void store(V value, T* to) { hn::StoreU(value, D(), to); }
  static HWY_INLINE V repeat(T value) { return hn::Set(D(), value); }
  static HWY_INLINE V negate(V value) { return hn::Neg(value); }

  /// In pieces of stream_bytes, to which `to` is aligned.
  static HWY_INLINE void stream(V value, T* to) {
    if constexpr (lanes * sizeof(T) > stream_bytes) {
      const hn::Half<D> half;
      Vector<hn::Half<D>>::stream(hn::LowerHalf(half, value), to);
      Vector<hn::Half<D>>::stream(UpperHalf(half, value), to + lanes / 2);
    } else {
      hn::Stream(value, D(), to);
    }
  }

  /// Adds the upper half to the lower until `left` lanes are left. SumOfLanes promises no order.
  template <std::size_t left>
  static HWY_INLINE auto fold(V value) {
    if constexpr (lanes > left) {
      const hn::Half<D> half;
      const auto sum = hn::LowerHalf(half, value) + UpperHalf(half, value);
      return Vector<hn::Half<D>>::template fold<left>(sum);
    } else {
      return value;
    }
  }

  static HWY_INLINE T total(V value) { return hn::GetLane(fold<1>(value)); }
};

template <class T>
struct Single {
  using V = T;
  static constexpr std::size_t lanes = 1;

  static HWY_INLINE V load(const T* from) { return *from; }
  static HWY_INLINE void store(V value, T* to) { *to = value; }
  static HWY_INLINE V repeat(T value) { return value; }
  static HWY_INLINE V negate(V value) { return -value; }
  static HWY_INLINE T total(V value) { return value; }
};

/// Calls body(ops) with the widest Vector that fits in `width`, or with a Single.
template <class T, class Body>
HWY_INLINE void with_ops(std::size_t width, const Body& body) {
  if constexpr (std::is_floating_point_v<T>) {
    with_lanes<T, std::is_same_v<T, float> ? 4 : HWY_MAX_BYTES>(
        width, [&](auto d) HWY_ATTR { body(Vector<decltype(d)>()); });
  } else {
    body(Single<T>());
  }
}

template <class T>
HWY_INLINE T* row_of(const Block& block, std::size_t row) {
  return reinterpret_cast<T*>(block.data) + static_cast<std::ptrdiff_t>(row) * block.row_stride;
}

/// It may point past the end of an operand, where a prefetch does no harm.
HWY_INLINE void prefetch_after(const void* place) {
  const auto at = reinterpret_cast<std::uintptr_t>(place);
  __builtin_prefetch(reinterpret_cast<const void*>(at + ahead_bytes));  // NOLINT(*-int-to-ptr)
}

template <class T>
T checked_zero(T x, T y) {
  using Signed = std::make_signed_t<T>;
  if (!has_quotient(x, y)) {
    fail("divide: expected a quotient that {} can hold, got {} / {}", to_string(dtype_of<Signed>()),
         static_cast<Signed>(x), static_cast<Signed>(y));
  }
  return 0;
}

/// The inputs of a rule, one row at a time. Input `repeated`, from 1, has one value for each row.
template <class T, Rule rule, std::size_t repeated = 0>
class Inputs {
 public:
  HWY_INLINE explicit Inputs(const Block* blocks)
      : x_(blocks[0]), y_(blocks[arity(rule) > 1 ? 1 : 0]), z_(blocks[arity(rule) - 1]) {}

  /// A function from a column to the rule's results there.
  template <class Ops>
  HWY_INLINE auto row(Ops ops, std::size_t index) const {
    const T* x = row_of<T>(x_, index);
    const T* y = row_of<T>(y_, index);
    const T* z = row_of<T>(z_, index);
    const auto same = ops.repeat(repeated == 0 ? T{} : repeated == 1 ? *x : *y);
    return [=](std::size_t at) HWY_ATTR {
      const auto first = repeated == 1 ? same : ops.load(x + at);
      const auto second = repeated == 2 || arity(rule) < 2 ? same : ops.load(y + at);
      if constexpr (rule == Rule::check_division) {
        return checked_zero(first, second);
      } else {
        return evaluate<rule>(ops, first, second, arity(rule) < 3 ? same : ops.load(z + at));
      }
    };
  }

  HWY_INLINE void prefetch(std::size_t row, std::size_t column) const {
    const auto ask = [&](const Block& input, std::size_t number) {
      if (number > arity(rule) || number == repeated) return;
      prefetch_after(row_of<const T>(input, row) + column);
    };
    ask(x_, 1);
    ask(y_, 2);
    ask(z_, 3);
  }

 private:
  Block x_, y_, z_;
};

/// Whether each row is whole vectors at an address that allows streaming.
template <class T>
HWY_INLINE bool can_stream(const Block& out, std::size_t columns, std::size_t lanes) {
  const auto starts = reinterpret_cast<std::uintptr_t>(out.data) |
                      static_cast<std::uintptr_t>(out.row_stride) * sizeof(T);
  return starts % stream_bytes == 0 && columns % lanes == 0;
}

template <class T, Rule rule, std::size_t repeated>
void map(const Block* blocks, const Block& out_block, Extent extent, Stores stores) {
  const Inputs<T, rule, repeated> inputs(blocks);
  const Block out = out_block;
  if constexpr (std::is_floating_point_v<T> && HWY_TARGET != HWY_SCALAR) {
    const Vector<hn::ScalableTag<T>> ops;
    if (stores != Stores::cached && can_stream<T>(out, extent.columns, ops.lanes)) {
      for (std::size_t row = 0; row < extent.rows; ++row) {
        const auto result = inputs.row(ops, row);
        T* to = row_of<T>(out, row);
        for (std::size_t at = 0; at < extent.columns; at += ops.lanes) {
          inputs.prefetch(row, at);
          if (stores == Stores::streaming) {
            ops.stream(result(at), to + at);
          } else {
            prefetch_after(to + at);
            ops.store(result(at), to + at);
          }
        }
      }
      return;
    }
  }
  with_ops<T>(extent.columns, [&](auto ops) HWY_ATTR {
    const std::size_t last = extent.columns - ops.lanes;
    for (std::size_t row = 0; row < extent.rows; ++row) {
      const auto result = inputs.row(ops, row);
      T* to = row_of<T>(out, row);
      const auto tail = result(last);
      for (std::size_t at = 0; at < last; at += ops.lanes) ops.store(result(at), to + at);
      ops.store(tail, to + last);
    }
  });
}

/// A run is summed in this many interleaved chains whatever the width of a vector, so that every
/// instruction set adds in the same order.
template <class T>
constexpr std::size_t chains = std::is_floating_point_v<T> ? 32 / sizeof(T) : 1;
constexpr std::size_t chain_length_max = 32;

template <class T>
HWY_INLINE auto chain_ops() {
  if constexpr (std::is_floating_point_v<T>) {
    return Vector<hn::CappedTag<T, chains<T>>>();
  } else {
    return Single<T>();
  }
}

template <class T>
using ChainOps = decltype(chain_ops<T>());

/// One vector whose lanes add up to columns [begin, end) of a row, a multiple of the chains.
template <class T, Rule rule>
HWY_INLINE auto sum_chains(const Inputs<T, rule>& inputs, std::size_t row, std::size_t begin,
                           std::size_t end) {
  const ChainOps<T> ops;
  constexpr std::size_t vectors = chains<T> / ops.lanes;
  const auto term = inputs.row(ops, row);
  typename ChainOps<T>::V sums[vectors];
  for (std::size_t i = 0; i < vectors; ++i) sums[i] = term(begin + i * ops.lanes);
  for (std::size_t at = begin + chains<T>; at < end; at += chains<T>) {
    for (std::size_t i = 0; i < vectors; ++i) sums[i] = sums[i] + term(at + i * ops.lanes);
  }
  for (std::size_t half = vectors / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) sums[i] = sums[i] + sums[i + half];
  }
  return sums[0];
}

/// The sum of columns [begin, end) of a row; there are at most chain_length_max for each chain.
template <class T, Rule rule>
HWY_INLINE T sum_block(const Inputs<T, rule>& inputs, std::size_t row, std::size_t begin,
                       std::size_t end) {
  const std::size_t odd = (end - begin) % chains<T>;
  end -= odd;
  T total = begin == end ? T{} : ChainOps<T>::total(sum_chains(inputs, row, begin, end));
  const auto term = inputs.row(Single<T>(), row);
  for (std::size_t i = 0; i < odd; ++i) total = total + term(end + i);
  return total;
}

/// sum_block of four rows that are whole chains. They share the shuffles, which on short rows cost
/// more than the rest.
template <class T, Rule rule>
HWY_INLINE auto sum_four_rows(const Inputs<T, rule>& inputs, std::size_t first,
                              std::size_t columns) {
  const hn::CappedTag<T, 4> d;
  const auto sum_two = [&](std::size_t row) HWY_ATTR {
    const auto a = ChainOps<T>::template fold<4>(sum_chains(inputs, row, 0, columns));
    const auto b = ChainOps<T>::template fold<4>(sum_chains(inputs, row + 1, 0, columns));
    return InterleaveLower(d, a, b) + InterleaveUpper(d, a, b);
  };
  const auto low = sum_two(first);
  const auto high = sum_two(first + 2);
  return ConcatLowerLower(d, high, low) + ConcatUpperUpper(d, high, low);
}

template <class T, Rule rule>
// NOLINTNEXTLINE(misc-no-recursion): each level halves a row of a tile.
HWY_NOINLINE T sum_pairwise(const Inputs<T, rule>& inputs, std::size_t row, std::size_t begin,
                            std::size_t end) {
  if (end - begin <= chains<T> * chain_length_max) return sum_block(inputs, row, begin, end);
  const std::size_t middle = begin + std::bit_floor(end - begin - 1);
  return sum_pairwise(inputs, row, begin, middle) + sum_pairwise(inputs, row, middle, end);
}

template <class T, Rule rule>
void sum_across(const Block* blocks, Extent extent, bool accumulate, std::byte* out) {
  const Inputs<T, rule> inputs(blocks);
  auto* sums = reinterpret_cast<T*>(out);
  const bool one_block = extent.columns <= chains<T> * chain_length_max;
  std::size_t row = 0;
  if constexpr (std::is_same_v<T, float> && HWY_TARGET != HWY_SCALAR) {
    const Vector<hn::CappedTag<T, 4>> ops;
    for (; one_block && extent.columns % chains<T> == 0 && row + 4 <= extent.rows; row += 4) {
      const auto four = sum_four_rows(inputs, row, extent.columns);
      ops.store(accumulate ? ops.load(sums + row) + four : four, sums + row);
    }
  }
  for (; row < extent.rows; ++row) {
    const T sum = one_block ? sum_block(inputs, row, 0, extent.columns)
                            : sum_pairwise(Inputs<T, rule>(blocks), row, 0, extent.columns);
    sums[row] = accumulate ? sums[row] + sum : sum;
  }
}

template <class T, Rule rule>
void sum_down(const Block* blocks, Extent extent, bool accumulate, std::byte* out) {
  const Inputs<T, rule> inputs(blocks);
  auto* sums = reinterpret_cast<T*>(out);
  with_ops<T>(extent.columns, [&](auto ops) HWY_ATTR {
    const auto result = [&](std::size_t at) HWY_ATTR {
      auto even = inputs.row(ops, 0)(at);
      auto odd = ops.repeat(T{});
      std::size_t row = 1;
      for (; row + 1 < extent.rows; row += 2) {
        odd = odd + inputs.row(ops, row)(at);
        even = even + inputs.row(ops, row + 1)(at);
      }
      if (row < extent.rows) odd = odd + inputs.row(ops, row)(at);
      return accumulate ? ops.load(sums + at) + (even + odd) : even + odd;
    };
    const std::size_t last = extent.columns - ops.lanes;
    const auto tail = result(last);
    for (std::size_t at = 0; at < last; at += ops.lanes) ops.store(result(at), sums + at);
    ops.store(tail, sums + last);
  });
}

template <class From, class To>
void move(const Block& from_block, const Block& to_block, Extent extent) {
  Block from = from_block;
  Block to = to_block;
  if (from.is_transposed() || to.is_transposed()) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(extent.rows, extent.columns);
  }
  for (std::size_t row = 0; row < extent.rows; ++row) {
    const From* source = row_of<From>(from, row);
    To* target = row_of<To>(to, row);
    if constexpr (!std::is_same_v<From, To>) {
      const hn::CappedTag<float, 8> d;
      if (from.column_stride == 1 && to.column_stride == 1 && extent.columns >= hn::Lanes(d)) {
        move_row<false>(d, source, extent.columns, target);
        continue;
      }
    }
    for (std::ptrdiff_t at = 0; at < static_cast<std::ptrdiff_t>(extent.columns); ++at) {
      if constexpr (std::is_same_v<From, To>) {
        target[at * to.column_stride] = source[at * from.column_stride];
      } else {
        const hn::CappedTag<float, 1> d;
        store(d, load(d, source + at * from.column_stride), target + at * to.column_stride);
      }
    }
  }
}

/// Real types share the loops of the rules that differ only by a conjugate.
template <class T>
constexpr Rule simplest(Rule rule) {
  if (!std::is_arithmetic_v<T>) return rule;
  if (rule == Rule::multiply_by_conjugate) return Rule::multiply;
  return rule == Rule::divide_by_conjugate ? Rule::divide : rule;
}

template <class T, Rule rule>
constexpr std::array<TileLoops::Map, 3> maps_of() {
  if constexpr (rule == (std::is_integral_v<T> ? Rule::divisor_gradient : Rule::check_division)) {
    return {};
  } else if constexpr (arity(rule) == 1) {
    return {map<T, rule, 0>, map<T, rule, 1>};
  } else if constexpr (arity(rule) == 2) {
    return {map<T, rule, 0>, map<T, rule, 1>, map<T, rule, 2>};
  } else {
    return {map<T, rule, 0>};
  }
}

template <class Element, class T, std::size_t... rules>
constexpr TileLoops make_loops(std::index_sequence<rules...> /*rules*/) {
  constexpr Rule product = Rule::multiply_by_conjugate;
  return {.read = move<Element, T>,
          .write = move<T, Element>,
          .map = {maps_of<T, simplest<T>(static_cast<Rule>(rules))>()...},
          .sum_across = {sum_across<T, Rule::copy>, sum_across<T, product>},
          .sum_down = {sum_down<T, Rule::copy>, sum_down<T, product>}};
}

template <class Element, class T = Element>
constexpr TileLoops loops_of = make_loops<Element, T>(std::make_index_sequence<rule_count>());

const TileLoops* real_float_loops(DType dtype) {
  if (dtype == DType::float16) return &loops_of<Float16, float>;
  if (dtype == DType::bfloat16) return &loops_of<BFloat16, float>;
  return dtype == DType::float32 ? &loops_of<float> : &loops_of<double>;
}

#if HWY_TARGET == HWY_STATIC_TARGET
/// Left to the compiler's vectoriser, and compiled for the baseline alone.
const TileLoops* other_loops(DType dtype) {
  if (dtype == DType::int32) return &loops_of<std::uint32_t>;
  if (dtype == DType::int64) return &loops_of<std::uint64_t>;
  return dtype == DType::complex64 ? &loops_of<Complex<float>> : &loops_of<Complex<double>>;
}
#endif

}  // namespace
}  // namespace gradsum::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradsum::cpu {

HWY_EXPORT(real_float_loops);

const TileLoops& tile_loops(DType dtype) {
  return is_real_float(dtype) ? *HWY_DYNAMIC_DISPATCH(real_float_loops)(dtype)
                              : *HWY_STATIC_DISPATCH(other_loops)(dtype);
}

}  // namespace gradsum::cpu
#endif
