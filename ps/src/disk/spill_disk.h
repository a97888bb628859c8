#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

// All that the disk tier asks of a disk, so that a test can fail any of it.

namespace gradsum::ps {

/// Offsets, lengths and the memory of reads and writes are multiples of this, for direct I/O.
constexpr std::size_t disk_block_bytes = 4096;

constexpr std::uint64_t block_floor(std::uint64_t bytes) {
  return bytes / disk_block_bytes * disk_block_bytes;
}
constexpr std::uint64_t block_ceiling(std::uint64_t bytes) {
  return block_floor(bytes + disk_block_bytes - 1);
}

/// A scratch file, which is gone when it is destroyed. Calls throw Error naming it and the cause.
/// Threads may read together, and while one writes.
class SpillFile {
 public:
  struct Extent {
    std::uint64_t offset;
    std::size_t bytes;
  };
  /// Gets an extent's place and its bytes, which last for the call. Threads may call it together.
  using Take = std::function<void(std::size_t, const std::byte*)>;

  virtual ~SpillFile() = default;

  virtual const std::string& path() const = 0;
  /// Has the disk set the bytes aside, so that no write lacks room. A failure changes nothing.
  virtual void resize(std::uint64_t bytes) = 0;
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(std::uint64_t offset, std::span<std::byte> bytes) = 0;
  /// With many reads in flight, which end in any order.
  virtual void read_each(std::span<const Extent> extents, const Take& take) = 0;
};

class SpillDisk {
 public:
  virtual ~SpillDisk() = default;

  /// An empty file. Any thread may call it.
  virtual std::unique_ptr<SpillFile> create() = 0;
};

}  // namespace gradsum::ps
