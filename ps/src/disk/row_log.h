#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "ps/src/disk/block_buffer.h"
#include "ps/src/disk/log_file.h"
#include "ps/src/storage/records.h"

namespace gradsum::ps {

/// What the logs of one shard share.
struct LogSpace {
  std::shared_ptr<SpillDisk> disk;
  /// A segment has as many records as fit this, and at least one.
  std::size_t segment_bytes;
  BlockBuffer writing{};
  BlockBuffer cleaning{};
};

/// One table's rows on the disk: an append-only log in segments. A location is a record's number in
/// the file. When free segments run out, the file grows up to 7/4 of its live records. Beyond that,
/// the segment with the fewest live records is cleaned: they are appended again, and it is free.
///
/// It changes the places in `records`, which the caller pins. Calls that use the disk throw Error,
/// and every row is then still at its place.
class RowLog {
 public:
  struct Row {
    std::uint32_t slot;
    const float* floats;
  };
  /// Gets a row's index among those appended, and the location that it now has.
  using Stored = std::function<void(std::size_t, std::uint32_t)>;

  /// It has no file until the first reserve().
  RowLog(LogSpace& space, Records& records, std::size_t floats,
         std::shared_ptr<DiskTraffic> traffic);

  std::size_t rows() const { return rows_; }
  std::uint64_t file_bytes() const { return segments_.size() * segment_bytes_; }
  const std::shared_ptr<LogFile>& file() const { return file_; }
  LogFile::Read read_of(std::uint32_t location, std::uint32_t slot, float* row) const {
    return {offset_of(location), segments_[location / segment_records_].generation, slot, row};
  }

  /// Makes sure that it can hold so many rows for ever, however full the disk gets.
  void reserve(std::size_t rows);
  /// They must have been reserved.
  void append(std::span<const Row> rows, const Stored& stored);
  void release(std::uint32_t location);
  /// Whether the file is more than twice as large as `rows` need, with room for `reserved` kept.
  bool is_oversized(std::size_t rows, std::size_t reserved) const;
  void shrink(std::size_t rows, std::size_t reserved);

 private:
  struct Segment {
    std::uint32_t live = 0;
    std::uint32_t generation = 0;
  };

  std::uint64_t offset_of(std::uint32_t location) const {
    return location / segment_records_ * segment_bytes_ +
           location % segment_records_ * record_bytes_;
  }
  /// How many segments hold so many eighths of `rows`, with a head and the two that stay free.
  std::size_t segments_for(std::size_t rows, std::size_t eighths) const;
  std::size_t shrunk_segments(std::size_t rows, std::size_t reserved) const;
  void grow(std::size_t segments);
  bool try_to_grow(std::size_t segments);
  /// Until two are free: one for an append, and one for the cleaning after it.
  void free_segments(bool may_grow);
  std::optional<std::uint32_t> emptiest();
  void clean(std::uint32_t segment);
  /// Appends those that fit the head, from `first` on, and returns how many that are.
  std::size_t write(std::span<const Row> rows, std::size_t first, const Stored& stored);
  void close_head();

  LogSpace* space_;
  Records* records_;
  std::size_t floats_;
  std::size_t record_bytes_;
  std::uint32_t segment_records_;
  std::size_t segment_bytes_;
  std::shared_ptr<DiskTraffic> traffic_;
  std::shared_ptr<LogFile> file_;

  std::size_t rows_ = 0;
  std::vector<Segment> segments_;
  std::set<std::uint32_t> free_;
  std::uint32_t generation_ = 0;
  /// The segment that is being filled, and how many records it has had.
  std::optional<std::uint32_t> head_;
  std::uint32_t head_records_ = 0;
  /// The head's last, partial block, which the next write begins with.
  std::vector<std::byte> tail_;
  /// Where the search for a segment to clean goes on.
  std::size_t searched_ = 0;
};

}  // namespace gradsum::ps
