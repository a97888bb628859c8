#include "ps/src/storage/first_values.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/src/half.h"
#include "core/src/hash.h"
#include "core/src/overloaded.h"

namespace gradsum::ps {
namespace {

using Pair = std::array<float, 2>;

/// Four pairs are drawn at once, in vectors that every 64-bit processor has.
using Floats = float __attribute__((vector_size(16)));
using Words = std::uint32_t __attribute__((vector_size(16)));
using Integers = std::int32_t __attribute__((vector_size(16)));

Floats to_floats(Words numbers) {
  return __builtin_convertvector(std::bit_cast<Integers>(numbers), Floats);
}

/// ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e and m is within a factor √2 of 1.
Floats logarithm(Floats x) {
  const auto bits = std::bit_cast<Words>(x);
  const auto exponent =
      std::bit_cast<Words>(std::bit_cast<Integers>(bits - bits_of(0.70710677F)) >> 23);
  const auto m = std::bit_cast<Floats>(bits - (exponent << 23));
  const Floats s = (m - 1) / (m + 1);
  const Floats q = s * s;
  const Floats series = 2 + q * (2.0F / 3 + q * (2.0F / 5 + q * (2.0F / 7 + q * (2.0F / 9))));
  return to_floats(exponent) * std::numbers::ln2_v<float> + s * series;
}

/// Box-Muller, from the two halves of each draw. The angle lies in the first octant, where short
/// series suffice, and three more bits reflect it into any of the eight.
std::array<float, 8> normal_pairs(Words high, Words low) {
  Floats radius = -2 * logarithm((to_floats(high >> 1) + 1) * 0x1p-31F);
  for (int i = 0; i < 4; ++i) radius[i] = std::sqrt(radius[i]);
  const Floats x = to_floats(low >> 8) * (std::numbers::pi_v<float> * 0x1p-26F);
  const Floats q = x * x;
  const Floats sine = x * (1 + q * (-1.0F / 6 + q * (1.0F / 120 + q * (-1.0F / 5040))));
  const Floats cosine = 1 + q * (-0.5F + q * (1.0F / 24 + q * (-1.0F / 720 + q * (1.0F / 40320))));
  const Words across = std::bit_cast<Words>(radius * cosine) ^ (low << 31);
  const Words up = std::bit_cast<Words>(radius * sine) ^ (low >> 1 << 31);
  const Words swap = (across ^ up) & -((low >> 2) & 1);
  const auto first = std::bit_cast<Floats>(across ^ swap);
  const auto second = std::bit_cast<Floats>(up ^ swap);
  return {first[0], second[0], first[1], second[1], first[2], second[2], first[3], second[3]};
}

/// From the same stream as fill_pairs.
void fill_normal(std::uint64_t state, std::span<float> out, const Normal& normal) {
  for (std::size_t first = 0; first < out.size(); first += 8) {
    const auto draw = [&](int i) { return mix(state + i * golden); };
    const std::array<std::uint64_t, 4> bits = {draw(1), draw(2), draw(3), draw(4)};
    state += 4 * golden;
    const auto halves = [&](int shift) {
      const auto half = [&](int i) { return static_cast<std::uint32_t>(bits[i] >> shift); };
      return Words{half(0), half(1), half(2), half(3)};
    };
    std::array<float, 8> values = normal_pairs(halves(32), halves(0));
    for (float& value : values) value = static_cast<float>(normal.mean + normal.std * value);
    if (out.size() - first >= values.size()) {
      std::ranges::copy(values, &out[first]);
    } else {
      std::copy_n(values.begin(), out.size() - first, &out[first]);
    }
  }
}

/// Each two columns take one draw of a SplitMix64 stream.
template <class Draw>
void fill_pairs(std::uint64_t state, std::span<float> out, const Draw& draw) {
  for (std::size_t i = 0; i < out.size(); i += 2) {
    state += golden;
    const Pair pair = draw(mix(state));
    out[i] = pair[0];
    if (i + 1 < out.size()) out[i + 1] = pair[1];
  }
}

}  // namespace

std::uint64_t key_of(std::uint64_t seed, std::string_view name) {
  std::uint64_t key = mix(seed + golden);
  for (const char letter : name) key = mix(key + golden + static_cast<unsigned char>(letter));
  return key;
}

FirstValues::FirstValues(const Initializer& init, std::uint64_t seed, std::string_view name)
    : init_(init), key_(key_of(seed, name)) {}

void FirstValues::fill(std::int64_t id, std::span<float> out, std::size_t first_column) const {
  const std::uint64_t state =
      mix(key_ ^ mix(static_cast<std::uint64_t>(id))) + first_column / 2 * golden;
  std::visit(
      Overloaded{[&](const Zeros&) { std::ranges::fill(out, 0.0F); },
                 [&](const Constant& c) { std::ranges::fill(out, static_cast<float>(c.value)); },
                 [&](const Uniform& u) {
                   const auto scale = [&](std::uint64_t bits) {
                     const double unit = static_cast<double>(bits & 0xffffffU) * 0x1p-24;
                     return static_cast<float>(u.low + (u.high - u.low) * unit);
                   };
                   fill_pairs(state, out, [&](std::uint64_t bits) {
                     return Pair{scale(bits), scale(bits >> 32)};
                   });
                 },
                 [&](const Normal& n) { fill_normal(state, out, n); }},
      init_);
}

}  // namespace gradsum::ps
