#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ps/src/storage/row_index.h"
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
  std::uint32_t find(std::int64_t id) const;
  /// The same for distinct ids, which counts as a use of each. It holds until the next call.
  std::span<const std::uint32_t> use(std::span<const std::int64_t> ids);
  /// For an id without a slot: a new one, which is the former size(), another id's, or none.
  std::uint32_t admit(std::int64_t id);
  /// Frees all slots, and remembers the frequencies.
  void clear();

 private:
  /// Takes the least frequent slot out of the ranks, or returns none unless it is below `limit`.
  std::uint32_t take_rarest(std::uint8_t limit);

  std::size_t capacity_;
  /// By slot.
  std::vector<std::int64_t> ids_;
  /// Maps an id to its slot plus 1. So for an absent id, 0 minus 1 wraps round to `none`.
  ps::HashIndex index_;
  /// Idle until the ids outnumber the slots.
  Frequencies frequencies_;
  /// The slots by the frequency that they had when last looked at. Empty until one is needed.
  std::vector<std::vector<std::uint32_t>> ranks_;
  std::vector<std::uint32_t> found_;
};

}  // namespace gradsum::detail
