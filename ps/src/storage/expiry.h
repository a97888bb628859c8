#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace gradsum::ps {

/// Whether what was last pushed at step `stamp` is gone once `clock` steps have ended.
constexpr bool has_expired(std::uint64_t stamp, std::uint64_t lifetime, std::uint64_t clock) {
  return stamp <= clock && clock - stamp >= lifetime;
}

/// Finds the slots that have expired, with no scan. Each is filed under a step at which it was
/// pushed, and a later push costs nothing here: when that step is a lifetime ago, the slot has
/// either expired or is filed again under its latest push. So a step looks at no more slots than
/// were pushed one lifetime before it.
class Expiry {
 public:
  /// For each slot, with the slack of a growing vector.
  static constexpr std::size_t slot_bytes = 2 * sizeof(std::uint32_t);

  explicit Expiry(std::uint64_t lifetime) : lifetime_(lifetime) {}

  std::uint64_t lifetime() const { return lifetime_; }

  /// A slot that was vacated early is still filed, and that serves its next row as well, unless the
  /// row is `backdated`.
  void file(std::uint32_t slot, std::uint64_t stamp, bool backdated) {
    if (slot >= filed_.size()) filed_.resize(std::size_t{slot} + 1);
    if (filed_[slot] && !backdated) return;
    filed_[slot] = true;
    due_[stamp].push_back(slot);
  }

  /// `stamp_of(slot)` gives nothing for a vacant slot. `drop(slots)` may get one twice.
  template <class StampOf, class Drop>
  void advance(std::uint64_t clock, const StampOf& stamp_of, const Drop& drop) {
    while (!due_.empty() && has_expired(due_.begin()->first, lifetime_, clock)) {
      std::vector<std::uint32_t> slots = std::move(due_.extract(due_.begin()).mapped());
      std::erase_if(slots, [&](std::uint32_t slot) {
        const std::optional<std::uint64_t> stamp = stamp_of(slot);
        const bool stays = stamp && !has_expired(*stamp, lifetime_, clock);
        if (stays) due_[*stamp].push_back(slot);
        filed_[slot] = stays;
        return stays || !stamp;
      });
      drop(slots);
    }
  }

 private:
  std::uint64_t lifetime_;
  std::map<std::uint64_t, std::vector<std::uint32_t>> due_;
  std::vector<bool> filed_;
};

}  // namespace gradsum::ps
