#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace gradsum::ps {

/// A set of slots, which count from 1. It takes a bit for each slot up to its highest.
class SlotSet {
 public:
  /// Slots 1 to `last`.
  static SlotSet up_to(std::uint32_t last) {
    SlotSet all;
    all.words_.assign(last / 64, UINT64_MAX);
    all.words_.push_back((std::uint64_t{1} << (last % 64)) - 1);
    return all;
  }

  bool has(std::uint32_t slot) const { return (word((slot - 1) / 64) & bit_of(slot)) != 0; }
  /// The first slot after `slot` that it lacks.
  std::uint64_t next_lacking(std::uint64_t slot) const {
    for (;; slot += 64 - slot % 64) {
      const std::uint64_t lacking = ~word(slot / 64) >> (slot % 64);
      if (lacking != 0) return slot + std::countr_zero(lacking) + 1;
    }
  }
  std::size_t size() const {
    std::size_t count = 0;
    for (const std::uint64_t each : words_) count += std::popcount(each);
    return count;
  }

  void add(std::uint32_t slot) {
    if ((slot - 1) / 64 >= words_.size()) words_.resize((slot - 1) / 64 + 1);
    words_[(slot - 1) / 64] |= bit_of(slot);
  }
  /// Slot 0 is ignored.
  void remove(std::uint32_t slot) {
    if (slot != 0 && (slot - 1) / 64 < words_.size()) words_[(slot - 1) / 64] &= ~bit_of(slot);
  }
  void intersect(const SlotSet& other) {
    words_.resize(std::min(words_.size(), other.words_.size()));
    for (std::size_t i = 0; i < words_.size(); ++i) words_[i] &= other.words_[i];
  }
  void unite(const SlotSet& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (std::size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }

 private:
  static std::uint64_t bit_of(std::uint32_t slot) { return std::uint64_t{1} << ((slot - 1) % 64); }
  std::uint64_t word(std::size_t index) const { return index < words_.size() ? words_[index] : 0; }

  std::vector<std::uint64_t> words_;
};

}  // namespace gradsum::ps
