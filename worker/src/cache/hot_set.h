#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/src/cache/frequencies.h"

namespace gradsum::detail {

/// Gives up to `capacity` ids a slot each, numbered from 0 as they come. Once it is full, an id
/// gets in only in place of a less frequent one. Memory follows the ids held, not the capacity.
class HotSet {
 public:
  static constexpr std::uint32_t none = UINT32_MAX;

  /// `capacity` is below `none`.
  explicit HotSet(std::size_t capacity) : capacity_(capacity) {}

  std::size_t size() const { return ids_.size(); }
  /// The slot of `id`, or none.
  std::uint32_t find(std::int64_t id) const { return entries_[probe(id)].slot; }
  /// The same for distinct ids, which counts as a use of each. It holds until the next call.
  std::span<const std::uint32_t> use(std::span<const std::int64_t> ids);
  /// For an id without a slot: a new one, which is the former size(), another id's, or none.
  std::uint32_t admit(std::int64_t id);
  /// Frees all slots, and remembers the frequencies.
  void clear();

 private:
  struct __attribute__((packed, aligned(4))) Entry {
    std::int64_t id = 0;
    std::uint32_t slot = none;
  };

  std::size_t home(std::int64_t id) const;
  /// The entry of `id`, or the free one where it would go.
  std::size_t probe(std::int64_t id) const;
  void erase(std::int64_t id);
  /// Takes the least frequent slot out of the ranks, or returns none unless it is below `limit`.
  std::uint32_t take_rarest(std::uint8_t limit);

  std::size_t capacity_;
  /// By slot.
  std::vector<std::int64_t> ids_;
  /// Linear probing, at most half full.
  std::vector<Entry> entries_ = std::vector<Entry>(16);
  /// Idle until the ids outnumber the slots.
  Frequencies frequencies_;
  /// The slots by the frequency that they had when last looked at. Empty until one is needed.
  std::vector<std::vector<std::uint32_t>> ranks_;
  std::vector<std::uint32_t> found_;
};

}  // namespace gradsum::detail
