#pragma once

#include <cstddef>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ps/src/protocol/message.h"

namespace gradsum::ps {

/// Which rows of a table have changed lately, for the refresh of rows that were fetched ahead. It
/// never misses a change, and takes about one in a hundred of the other rows for changed.
///
/// Each change writes the table's version into three bytes that the id's hash chooses. So it knows
/// nothing of the storage, and its memory follows the batches. It has none until the first watch().
class RecentChanges {
 public:
  /// Versions from another `copy` of the shard are so far from its own that it knows none of them.
  explicit RecentChanges(std::uint64_t copy)
      : version_((copy + 1) * versions_of_copy), oldest_(version_) {}

  /// Begins a version, which has all changes so far and none of those to come. About `ids` of them
  /// are expected before the refresh.
  void watch(std::size_t ids);
  std::uint64_t version() const { return version_; }

  void note(std::span<const std::int64_t> ids);
  void note_all();

  /// Writes the places of the ids that have changed since that version, and returns their number.
  /// Threads may call it together.
  std::size_t select(std::span<const std::int64_t> ids, std::uint64_t since,
                     std::uint32_t* places) const;

 private:
  struct alignas(64) Line {
    /// 0 until it is written, and then a version modulo 255, plus 1.
    std::array<std::uint8_t, 64> stamps;
  };

  void make_room(std::size_t ids);

  std::vector<Line> lines_;
  /// What a change is stamped with now, and whether any has been.
  std::uint64_t version_;
  bool is_used_ = false;
  /// Since an earlier version than this, every row has changed.
  std::uint64_t oldest_;
};

}  // namespace gradsum::ps
