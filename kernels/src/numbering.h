#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/src/memory.h"

namespace gradsum {

/// Numbers distinct ids from 0, in order of first appearance, over any number of batches. An object
/// keeps its memory, so one that is reused allocates nothing.
class Numbering {
 public:
  static constexpr std::size_t ids_max = (std::size_t{1} << 31) - 1;

  /// Starts again, with room for `expected` ids.
  void clear(std::size_t expected);
  /// Writes the number of each id to `numbers`. Throws Error if they could be more than `ids_max`.
  void add(std::span<const std::int64_t> ids, std::uint32_t* numbers);

  /// Nothing if it has none.
  std::optional<std::uint32_t> find(std::int64_t id) const;

  std::size_t size() const { return size_; }
  /// By number. It holds until the next add().
  std::span<const std::int64_t> ids() const { return std::span(ids_).subspan(1, size_); }

 private:
  void make_room(std::size_t count);

  /// A hash table of numbers plus 1, at most half full. 0 is a free entry.
  ScatteredVector<std::uint32_t> entries_;
  /// By number plus 1.
  ScatteredVector<std::int64_t> ids_ = {0};
  std::uint32_t size_ = 0;
};

}  // namespace gradsum
