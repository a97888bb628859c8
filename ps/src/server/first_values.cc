#include "ps/src/server/first_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/src/half.h"
#include "core/src/hash.h"
#include "core/src/overloaded.h"

namespace gradsum::ps {
namespace {

using Pair = std::array<float, 2>;

/// ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e and m is within a factor √2 of 1.
float logarithm(float x) {
  const auto shifted = static_cast<std::int32_t>(bits_of(x) - bits_of(0.70710677F));
  const std::int32_t exponent = shifted >> 23;
  const float m = float_of(bits_of(x) - (static_cast<std::uint32_t>(exponent) << 23));
  const float s = (m - 1) / (m + 1);
  const float q = s * s;
  const float series = 2 + q * (2.0F / 3 + q * (2.0F / 5 + q * (2.0F / 7 + q * (2.0F / 9))));
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> + s * series;
}

/// Box-Muller. The angle lies in the first octant, where short series suffice, and three more bits
/// reflect it into any of the eight.
Pair normal_pair(std::uint64_t bits) {
  const float uniform = (static_cast<float>(static_cast<std::int32_t>(bits >> 33)) + 1) * 0x1p-31F;
  const float radius = std::sqrt(-2 * logarithm(uniform));
  const auto low = static_cast<std::uint32_t>(bits);
  const float x = static_cast<float>(low >> 8) * (std::numbers::pi_v<float> * 0x1p-26F);
  const float q = x * x;
  const float sine = x * (1 + q * (-1.0F / 6 + q * (1.0F / 120 + q * (-1.0F / 5040))));
  const float cosine = 1 + q * (-0.5F + q * (1.0F / 24 + q * (-1.0F / 720 + q * (1.0F / 40320))));
  const Pair point = {float_of(bits_of(radius * cosine) ^ (low << 31)),
                      float_of(bits_of(radius * sine) ^ (low >> 1 << 31))};
  const std::uint32_t swap = (low >> 2) & 1U;
  return {point[swap], point[1 - swap]};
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
                 [&](const Normal& n) {
                   fill_pairs(state, out, [&](std::uint64_t bits) {
                     const Pair pair = normal_pair(bits);
                     return Pair{static_cast<float>(n.mean + n.std * pair[0]),
                                 static_cast<float>(n.mean + n.std * pair[1])};
                   });
                 }},
      init_);
}

}  // namespace gradsum::ps
