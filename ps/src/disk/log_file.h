#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ps/src/disk/spill_disk.h"

namespace gradsum::ps {

/// One table's traffic with the disk. Any thread may add to it.
struct DiskTraffic {
  std::atomic<std::int64_t> read_bytes = 0;
  std::atomic<std::int64_t> written_bytes = 0;
};

/// A spill file of records, each a checksum, a slot and a row. The checksum also covers the file,
/// the offset and a generation, so a record that is misplaced or out of date fails it too.
class LogFile {
 public:
  /// One record to read.
  struct Read {
    std::uint64_t offset;
    std::uint32_t generation;
    std::uint32_t slot;
    float* row;
  };

  static constexpr std::size_t record_bytes_for(std::size_t floats) {
    return head_bytes + floats * sizeof(float);
  }

  /// Reads of neighbours are joined up to `extent_bytes_max`.
  LogFile(std::unique_ptr<SpillFile> file, std::size_t floats, std::size_t extent_bytes_max,
          std::shared_ptr<DiskTraffic> traffic);

  void resize(std::uint64_t bytes) const { file_->resize(bytes); }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  /// Reads the records, and leaves in `reads` those that it could not. Throws Error if there are
  /// any. Threads may call it together.
  void read(std::vector<Read>& reads) const;

  void encode(std::uint64_t offset, std::uint32_t generation, std::uint32_t slot, const float* row,
              std::byte* record) const;
  static std::uint32_t slot_of(const std::byte* record);
  static const float* row_of(const std::byte* record) {
    return reinterpret_cast<const float*>(record + head_bytes);
  }
  bool is_whole(const std::byte* record, std::uint64_t offset, std::uint32_t generation) const;
  /// Throws Error for a record at or after `offset`.
  [[noreturn]] void fail_damaged(std::uint64_t offset) const;

 private:
  static constexpr std::size_t head_bytes = 2 * sizeof(std::uint32_t);

  std::uint32_t checksum(const std::byte* record, std::uint64_t offset,
                         std::uint32_t generation) const;

  std::unique_ptr<SpillFile> file_;
  std::size_t record_bytes_;
  std::size_t extent_bytes_max_;
  std::uint64_t nonce_;
  std::shared_ptr<DiskTraffic> traffic_;
};

}  // namespace gradsum::ps
