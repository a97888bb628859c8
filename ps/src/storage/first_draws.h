#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "core/src/half.h"
#include "core/src/hash.h"

// The arithmetic of first values, written once for the processor's vectors and a GPU's threads.

namespace gradsum::ps {

/// The step of a SplitMix64 stream.
constexpr std::uint64_t golden = 0x9e3779b97f4a7c15ULL;

template <class To, class From>
GRADSUM_HD To same_bits(const From& from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// What the functions below need of their numbers, for one at a time.
struct OneLane {
  using Floats = float;
  using Words = std::uint32_t;
  using Integers = std::int32_t;

  static GRADSUM_HD Floats to_floats(Words numbers) {
    return static_cast<float>(static_cast<Integers>(numbers));
  }
  static GRADSUM_HD Floats root(Floats x) { return std::sqrt(x); }
};

/// ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e and m is within a factor √2 of 1.
template <class Lanes, class Floats = typename Lanes::Floats, class Words = typename Lanes::Words>
GRADSUM_HD Floats logarithm(Floats x) {
  const auto bits = same_bits<Words>(x);
  const auto exponent =
      same_bits<Words>(same_bits<typename Lanes::Integers>(bits - bits_of(0.70710677F)) >> 23);
  const auto m = same_bits<Floats>(bits - (exponent << 23));
  const Floats s = (m - 1) / (m + 1);
  const Floats q = s * s;
  const Floats series = 2 + q * (2.0F / 3 + q * (2.0F / 5 + q * (2.0F / 7 + q * (2.0F / 9))));
  return Lanes::to_floats(exponent) * std::numbers::ln2_v<float> + s * series;
}

/// Box-Muller, from the two halves of a draw. The angle lies in the first octant, where short
/// series suffice, and three more bits reflect it into any of the eight.
template <class Lanes, class Floats = typename Lanes::Floats, class Words = typename Lanes::Words>
GRADSUM_HD void normal_pair(Words high, Words low, Floats& first, Floats& second) {
  const Floats radius =
      Lanes::root(-2 * logarithm<Lanes>((Lanes::to_floats(high >> 1) + 1) * 0x1p-31F));
  const Floats x = Lanes::to_floats(low >> 8) * (std::numbers::pi_v<float> * 0x1p-26F);
  const Floats q = x * x;
  const Floats sine = x * (1 + q * (-1.0F / 6 + q * (1.0F / 120 + q * (-1.0F / 5040))));
  const Floats cosine = 1 + q * (-0.5F + q * (1.0F / 24 + q * (-1.0F / 720 + q * (1.0F / 40320))));
  const Words across = same_bits<Words>(radius * cosine) ^ (low << 31);
  const Words up = same_bits<Words>(radius * sine) ^ (low >> 1 << 31);
  const Words swap = (across ^ up) & (0U - ((low >> 2) & 1));
  first = same_bits<Floats>(across ^ swap);
  second = same_bits<Floats>(up ^ swap);
}

/// A table's initialiser as plain numbers. Each row has a SplitMix64 stream, and each two columns
/// take one draw of it.
struct FirstDraws {
  enum class Kind : std::uint8_t { constant, uniform, normal };

  /// The stream's state before the draw for `column`.
  GRADSUM_HD std::uint64_t state_of(std::int64_t id, std::uint64_t column) const {
    return mix(key ^ mix(static_cast<std::uint64_t>(id))) + column / 2 * golden;
  }
  GRADSUM_HD float scaled(double drawn) const { return static_cast<float>(offset + scale * drawn); }
  /// From one half of a draw.
  GRADSUM_HD float uniform(std::uint64_t bits) const {
    return scaled(static_cast<double>(bits & 0xffffffU) * 0x1p-24);
  }

  GRADSUM_HD float at(std::int64_t id, std::uint64_t column) const {
    if (kind == Kind::constant) return static_cast<float>(offset);
    const std::uint64_t bits = mix(state_of(id, column) + golden);
    if (kind == Kind::uniform) return uniform(column % 2 == 0 ? bits : bits >> 32);
    float first = 0;
    float second = 0;
    normal_pair<OneLane>(static_cast<std::uint32_t>(bits >> 32), static_cast<std::uint32_t>(bits),
                         first, second);
    return scaled(column % 2 == 0 ? first : second);
  }

  Kind kind = Kind::constant;
  double offset = 0;
  double scale = 0;
  std::uint64_t key = 0;
};

}  // namespace gradsum::ps
