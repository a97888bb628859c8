#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace gradsum::detail {

/// Estimates in how many recent batches each id came, in a count-min sketch that halves its
/// counters as it fills.
class Frequencies {
 public:
  /// Whether it counts at all: it does not before the first reserve().
  bool active() const { return !counters_.empty(); }
  /// Makes room to tell the most frequent `ids` from the rest. Returns whether it grew, which
  /// forgets all counts.
  bool reserve(std::size_t ids);
  /// `ids` are distinct. Returns whether all counts were halved first.
  bool count(std::span<const std::int64_t> ids);
  std::uint8_t of(std::int64_t id) const;

 private:
  std::vector<std::uint8_t> counters_;
  /// Since the last halving.
  std::size_t counted_ = 0;
};

}  // namespace gradsum::detail
