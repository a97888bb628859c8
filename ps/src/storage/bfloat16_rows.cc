#include "ps/src/storage/bfloat16_rows.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/src/half.h"
#include "core/src/hash.h"
#include "core/src/parallel.h"
#include "core/src/recycling.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/update_rule.h"
#include "ps/src/storage/first_values.h"

namespace gradsum::ps {
namespace {

/// Rows are widened so many at a time, and stay in the first-level cache until they are written.
constexpr std::size_t block_floats = 2048;

/// Adds `noise`, below 2^16, to the magnitude's bits and cuts the lower half off.
std::uint16_t round_with(float value, std::uint32_t noise) {
  const std::uint32_t bits = bits_of(value);
  const bool stays_finite = (bits & 0x7fffffffU) + noise < 0x7f800000U;
  return static_cast<std::uint16_t>((bits + (stays_finite ? noise : 0)) >> 16);
}

constexpr auto round_to_nearest = [](float value) {
  return round_with(value, 0x7fffU + ((bits_of(value) >> 16) & 1U));
};

void prefetch(std::span<const float* const> rows, std::size_t place, std::size_t floats) {
  if (place >= rows.size()) return;
  for (std::size_t i = 0; i < std::min<std::size_t>(floats, 128); i += 16) {
    __builtin_prefetch(rows[place] + i);
  }
  __builtin_prefetch(rows[place] + floats - 1);
}

}  // namespace

Bfloat16Rows::Bfloat16Rows(const TableOptions& table)
    : width_(static_cast<std::size_t>(table.dim)), key_(mix(~key_of(table.seed, table.name))) {}

void Bfloat16Rows::read(const float* row, float* values) const {
  const auto* words = reinterpret_cast<const std::uint16_t*>(row);
  std::transform(words, words + width_, values, [](auto word) { return widen_bfloat16(word); });
}

void Bfloat16Rows::write(const float* values, float* row) const {
  std::transform(values, values + width_, reinterpret_cast<std::uint16_t*>(row), round_to_nearest);
}

void Bfloat16Rows::round(float* values) const {
  std::transform(values, values + width_, values,
                 [](float value) { return widen_bfloat16(round_to_nearest(value)); });
}

void Bfloat16Rows::gather(std::span<const float* const> rows, float* out) const {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    prefetch(rows, i + 16, value_floats());
    read(rows[i], out + i * width_);
  }
}

bool Bfloat16Rows::update(const UpdateRule& rule, std::span<const std::int64_t> ids,
                          std::span<float* const> rows, cpu::GradientRows gradients,
                          ThreadPool* pool) const {
  const std::size_t state_floats = state_width(rule.optimizer, width_);
  const std::size_t floats = width_ + state_floats;
  const std::size_t block = std::max<std::size_t>(block_floats / floats, 1);
  const std::uint64_t key = mix(key_ + static_cast<std::uint64_t>(rule.step) * golden);
  std::atomic<bool> finite = true;
  parallel_for(pool, rows.size(), grain_for(8 * floats), [&](std::size_t begin, std::size_t end) {
    RecycledVector<float> memory(block * floats);
    RecycledVector<float*> wide(block);
    for (std::size_t i = 0; i < block; ++i) wide[i] = memory.data() + i * floats;
    RecycledVector<std::uint16_t> noise(width_ + 3);
    for (std::size_t first = begin; first < end; first += block) {
      const std::size_t count = std::min(block, end - first);
      for (std::size_t i = 0; i < count; ++i) {
        prefetch(rows, first + i + 16, value_floats() + state_floats);
        read(rows[first + i], wide[i]);
        std::copy_n(rows[first + i] + value_floats(), state_floats, wide[i] + width_);
      }
      if (!cpu::update_rows(rule.optimizer, rule.step, {wide.data(), count},
                            gradients.from(first, width_), width_, nullptr)) {
        finite = false;
      }
      for (std::size_t i = 0; i < count; ++i) {
        // Each four columns take one draw of a SplitMix64 stream.
        std::uint64_t state = mix(key ^ mix(static_cast<std::uint64_t>(ids[first + i])));
        for (std::size_t column = 0; column < width_; column += 4) {
          const std::uint64_t draw = mix(state += golden);
          std::memcpy(&noise[column], &draw, sizeof draw);
        }
        float* row = rows[first + i];
        std::transform(wide[i], wide[i] + width_, noise.data(),
                       reinterpret_cast<std::uint16_t*>(row),
                       [](float value, std::uint32_t draw) { return round_with(value, draw); });
        std::copy_n(wide[i] + width_, state_floats, row + value_floats());
      }
    }
  });
  return finite;
}

}  // namespace gradsum::ps
