#include "core/src/half.h"

#include <gradsum/core/dtype.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace gradsum {
namespace {

/// A 16-bit format by its definition, in arithmetic that shares nothing with the code under test.
template <class Storage, int FractionBits, std::uint16_t (*Round)(float)>
struct Format {
  static constexpr int unit = 1 << FractionBits;
  static constexpr int infinity = 0x8000 - unit;
  static constexpr int bias = infinity / unit / 2;

  /// For infinity this is the power of two that it stands in for when rounding.
  static double value(int pattern) {
    const int exponent = pattern / unit;
    const double fraction = static_cast<double>(pattern % unit) / unit;
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }

  static float widen(int pattern) {
    return static_cast<float>(std::bit_cast<Storage>(static_cast<std::uint16_t>(pattern)));
  }
  static int narrow(float number) { return Storage(number).bits; }

  /// How many non-negative floats, by their bits in [begin, end), do not round to `pattern`.
  static std::uint32_t mistakes(std::uint32_t begin, std::uint32_t end, int pattern) {
    std::uint32_t count = 0;
    for (std::uint32_t bits = begin; bits < end; ++bits) {
      count += Round(std::bit_cast<float>(bits)) != pattern;
    }
    return count;
  }
};

template <class T>
class Half : public testing::Test {};
using Formats =
    testing::Types<Format<Float16, 10, round_to_float16>, Format<BFloat16, 7, round_to_bfloat16>>;
TYPED_TEST_SUITE(Half, Formats);

TYPED_TEST(Half, WidensEveryPatternExactly) {
  for (int pattern = 0; pattern < 0x8000; ++pattern) {
    const float positive = TypeParam::widen(pattern);
    const float negative = TypeParam::widen(pattern + 0x8000);
    ASSERT_TRUE(!std::signbit(positive) && std::signbit(negative)) << pattern;
    if (pattern > TypeParam::infinity) {
      ASSERT_TRUE(std::isnan(positive) && std::isnan(negative)) << pattern;
      continue;
    }
    const double expected = pattern == TypeParam::infinity ? HUGE_VAL : TypeParam::value(pattern);
    ASSERT_EQ(positive, expected) << pattern;
    ASSERT_EQ(negative, -expected) << pattern;
  }
}

// Non-negative floats are ordered as their bits are, so those that round to one pattern are a run,
// which ends at the midpoint to the next pattern. Negative ones are checked at each run's ends.
TYPED_TEST(Half, RoundsEveryFloatToNearestWithTiesToEven) {
  std::uint32_t begin = 0;
  for (int pattern = 0; pattern <= TypeParam::infinity; ++pattern) {
    const bool last = pattern == TypeParam::infinity;
    const float edge =
        last ? std::numeric_limits<float>::infinity()
             : static_cast<float>((TypeParam::value(pattern) + TypeParam::value(pattern + 1)) / 2);
    const std::uint32_t end = std::bit_cast<std::uint32_t>(edge) + (pattern % 2 == 0 ? 1 : 0);
    ASSERT_EQ(TypeParam::mistakes(begin, end, pattern), 0U) << pattern;
    for (const std::uint32_t bits : {begin, end - 1}) {
      ASSERT_EQ(TypeParam::narrow(std::bit_cast<float>(bits)), pattern);
      ASSERT_EQ(TypeParam::narrow(-std::bit_cast<float>(bits)), pattern + 0x8000);
    }
    begin = end;
  }
}

TYPED_TEST(Half, KeepsEveryNaNANaN) {
  for (std::uint32_t payload = 1; payload < 1U << 23; ++payload) {
    for (const std::uint32_t top : {0x7f800000U, 0xff800000U}) {
      const int pattern = TypeParam::narrow(std::bit_cast<float>(top | payload));
      if (pattern % 0x8000 <= TypeParam::infinity) FAIL() << "payload " << payload;
    }
  }
}

}  // namespace
}  // namespace gradsum
