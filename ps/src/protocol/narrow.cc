#include "ps/src/protocol/narrow.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/src/cpu/halves.h"

namespace gradsum::ps {

// Halfway from the largest finite value to the next power of two, where a tie goes up.
float overflow_limit(DType wire) {
  if (wire == DType::float16) return 65520.0F;
  return wire == DType::bfloat16 ? 0x1.ffp127F : std::numeric_limits<float>::infinity();
}

std::optional<std::size_t> first_overflow(std::span<const float> values, DType wire) {
  return first_not_below(values, overflow_limit(wire));
}

std::optional<std::size_t> first_not_below(std::span<const float> values, float limit) {
  if (cpu::all_below(values, limit)) return std::nullopt;
  return std::ranges::find_if_not(values, [&](float x) { return std::abs(x) < limit; }) -
         values.begin();
}

void narrow(std::span<const float> values, DType wire, std::uint16_t* out) {
  cpu::round_to_halves(values, wire, out);
}

Array<std::uint16_t> narrow(std::span<const float> values, DType wire, const BufferPool& buffers) {
  std::shared_ptr<std::byte> memory = buffers.allocate(values.size() * sizeof(std::uint16_t));
  auto* words = reinterpret_cast<std::uint16_t*>(memory.get());
  narrow(values, wire, words);
  return {std::move(memory), {words, values.size()}};
}

void widen(std::span<const std::uint16_t> words, DType wire, float* out) {
  cpu::widen_halves(words, wire, out);
}

Array<float> widen(std::span<const std::uint16_t> words, DType wire, const BufferPool& buffers) {
  std::shared_ptr<std::byte> memory = buffers.allocate(words.size() * sizeof(float));
  auto* values = reinterpret_cast<float*>(memory.get());
  widen(words, wire, values);
  return {std::move(memory), {values, words.size()}};
}

}  // namespace gradsum::ps
