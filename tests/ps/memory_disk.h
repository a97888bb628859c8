#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/src/fail.h"
#include "ps/src/disk/spill_disk.h"

namespace gradsum::ps {

/// A spill disk in memory, which is as strict as direct I/O and fails when it is told to.
class MemoryDisk final : public SpillDisk {
 public:
  /// An error leaves noise where a write was going. Damage changes bytes, and reports success.
  enum class Fault : std::uint8_t { none, error, damage };

  /// Asked before each read and write.
  std::function<Fault()> fault = [] { return Fault::none; };
  std::size_t bytes_max = SIZE_MAX;
  std::size_t bytes = 0;
  int files = 0;
  std::size_t reads = 0;
  std::size_t writes = 0;

  /// The disk outlives it.
  std::unique_ptr<SpillFile> create() override { return std::make_unique<File>(*this); }

 private:
  class File final : public SpillFile {
   public:
    explicit File(MemoryDisk& disk) : disk_(disk) { ++disk_.files; }
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() override {
      const std::lock_guard lock(disk_.mutex_);
      disk_.bytes -= bytes_.size();
      --disk_.files;
    }

    const std::string& path() const override { return path_; }
    void resize(std::uint64_t size) override {
      const std::lock_guard lock(disk_.mutex_);
      if (size > bytes_.size() && disk_.bytes - bytes_.size() + size > disk_.bytes_max)
        fail("cannot enlarge {:?}: No space left on device", path_);
      disk_.bytes += size - bytes_.size();
      bytes_.resize(size);
    }
    void write(std::uint64_t offset, std::span<const std::byte> given) override {
      const std::lock_guard lock(disk_.mutex_);
      ++disk_.writes;
      const std::span<std::byte> own = part(offset, given.size());
      std::ranges::copy(given, own.begin());
      spoil(own, "write");
    }
    void read(std::uint64_t offset, std::span<std::byte> out) override {
      const std::lock_guard lock(disk_.mutex_);
      ++disk_.reads;
      std::ranges::copy(part(offset, out.size()), out.begin());
      spoil(out, "read");
    }
    void read_each(std::span<const Extent> extents, const Take& take) override {
      for (std::size_t i = extents.size(); i-- > 0;) {
        std::vector<std::byte> buffer(extents[i].bytes);
        read(extents[i].offset, buffer);
        take(i, buffer.data());
      }
    }

   private:
    std::span<std::byte> part(std::uint64_t offset, std::size_t size) {
      if (offset % disk_block_bytes != 0 || size % disk_block_bytes != 0 ||
          offset + size > bytes_.size())
        fail("{:?} has no blocks from {} to {}", path_, offset, offset + size);
      return std::span(bytes_).subspan(offset, size);
    }
    // One bit in every five floats, so that checksums, slots and rows are hit in turn.
    void spoil(std::span<std::byte> moved, const char* action) const {
      const Fault fault = disk_.fault();
      if (fault == Fault::none) return;
      for (std::size_t at = (disk_.reads + disk_.writes) % 5 * 4; at < moved.size(); at += 20)
        moved[at] ^= std::byte{1};
      if (fault == Fault::error) fail("cannot {} {:?}: Input/output error", action, path_);
    }

    MemoryDisk& disk_;
    std::string path_ = "/spill/file";
    std::vector<std::byte> bytes_;
  };

  std::mutex mutex_;
};

}  // namespace gradsum::ps
