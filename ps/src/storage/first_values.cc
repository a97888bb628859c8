#include "ps/src/storage/first_values.h"

#include <algorithm>
#include <array>

#include "core/src/overloaded.h"

namespace gradsum::ps {
namespace {

/// Four pairs are drawn at once, in vectors that every 64-bit processor has.
struct FourLanes {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Integers = std::int32_t __attribute__((vector_size(16)));

  static Floats to_floats(Words numbers) {
    return __builtin_convertvector(same_bits<Integers>(numbers), Floats);
  }
  static Floats root(Floats x) {
    for (int i = 0; i < 4; ++i) x[i] = std::sqrt(x[i]);
    return x;
  }
};

void fill_normal(const FirstDraws& draws, std::uint64_t state, std::span<float> out) {
  for (std::size_t first = 0; first < out.size(); first += 8) {
    const auto draw = [&](int i) { return mix(state + i * golden); };
    const std::array<std::uint64_t, 4> bits = {draw(1), draw(2), draw(3), draw(4)};
    state += 4 * golden;
    const auto halves = [&](int shift) {
      const auto half = [&](int i) { return static_cast<std::uint32_t>(bits[i] >> shift); };
      return FourLanes::Words{half(0), half(1), half(2), half(3)};
    };
    FourLanes::Floats even{};
    FourLanes::Floats odd{};
    normal_pair<FourLanes>(halves(32), halves(0), even, odd);
    std::array values = {even[0], odd[0], even[1], odd[1], even[2], odd[2], even[3], odd[3]};
    for (float& value : values) value = draws.scaled(value);
    if (out.size() - first >= values.size()) {
      std::ranges::copy(values, &out[first]);
    } else {
      std::copy_n(values.begin(), out.size() - first, &out[first]);
    }
  }
}

void fill_uniform(const FirstDraws& draws, std::uint64_t state, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); i += 2) {
    state += golden;
    const std::uint64_t bits = mix(state);
    out[i] = draws.uniform(bits);
    if (i + 1 < out.size()) out[i + 1] = draws.uniform(bits >> 32);
  }
}

}  // namespace

std::uint64_t key_of(std::uint64_t seed, std::string_view name) {
  std::uint64_t key = mix(seed + golden);
  for (const char letter : name) key = mix(key + golden + static_cast<unsigned char>(letter));
  return key;
}

FirstValues::FirstValues(const Initializer& init, std::uint64_t seed, std::string_view name) {
  using Kind = FirstDraws::Kind;
  draws_ = std::visit(Overloaded{[](const Zeros&) { return FirstDraws{}; },
                                 [](const Constant& c) {
                                   return FirstDraws{Kind::constant, c.value};
                                 },
                                 [](const Uniform& u) {
                                   return FirstDraws{Kind::uniform, u.low, u.high - u.low};
                                 },
                                 [](const Normal& n) {
                                   return FirstDraws{Kind::normal, n.mean, n.std};
                                 }},
                      init);
  draws_.key = key_of(seed, name);
}

void FirstValues::fill(std::int64_t id, std::span<float> out, std::size_t first_column) const {
  if (draws_.kind == FirstDraws::Kind::constant) {
    std::ranges::fill(out, static_cast<float>(draws_.offset));
  } else if (draws_.kind == FirstDraws::Kind::uniform) {
    fill_uniform(draws_, draws_.state_of(id, first_column), out);
  } else {
    fill_normal(draws_, draws_.state_of(id, first_column), out);
  }
}

}  // namespace gradsum::ps
