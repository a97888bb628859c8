#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

// The standard library's distributions and shuffle differ between implementations, so a seed would
// not name one result.

namespace gradsum::train {

inline std::uint64_t hash_text(std::uint64_t seed, std::string_view text) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

inline std::uint64_t hash_number(std::uint64_t seed, std::uint64_t number) {
  return XXH3_64bits_withSeed(&number, sizeof number, seed);
}

/// A hash as a number in [0, 1).
inline double to_unit(std::uint64_t hash) { return static_cast<double>(hash >> 11) * 0x1p-53; }

class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  double unit() { return to_unit(hash_number(seed_, drawn_++)); }
  std::size_t below(std::size_t count) {
    return static_cast<std::size_t>(unit() * static_cast<double>(count));
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t left = items.size(); left > 1; --left) {
      std::swap(items[left - 1], items[below(left)]);
    }
  }

 private:
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace gradsum::train
