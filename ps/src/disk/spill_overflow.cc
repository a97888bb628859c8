#include "ps/src/disk/spill_overflow.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ps/src/disk/block_buffer.h"
#include "ps/src/disk/log_file.h"

namespace gradsum::ps {
namespace {

/// Each block of the file is one record, whose row is the next bytes of the stream.
class SpillOverflow final : public Stash::Overflow {
 public:
  explicit SpillOverflow(std::shared_ptr<SpillDisk> disk) : disk_(std::move(disk)) {}

  void append(std::span<const std::byte> bytes) override {
    unwritten_.insert(unwritten_.end(), bytes.begin(), bytes.end());
    if (unwritten_.size() >= write_blocks * payload_bytes) write();
  }

  void read(std::uint64_t offset, std::span<std::byte> bytes) override {
    const std::uint64_t first = std::min(offset / payload_bytes, blocks_);
    const std::uint64_t end = std::min((offset + bytes.size()) / payload_bytes + 1, blocks_);
    std::vector<float> payloads((end - first) * payload_floats);
    std::vector<LogFile::Read> reads;
    for (std::uint64_t block = first; block < end; ++block)
      reads.push_back(
          {block * disk_block_bytes, 0, 0, &payloads[(block - first) * payload_floats]});
    if (file_) file_->read(reads);

    std::uint64_t skipped = offset - first * payload_bytes;
    for (std::span<const std::byte> part :
         {std::as_bytes(std::span(payloads)), std::as_bytes(std::span(unwritten_))}) {
      const std::size_t before = std::min<std::uint64_t>(skipped, part.size());
      part = part.subspan(before, std::min(part.size() - before, bytes.size()));
      std::ranges::copy(part, bytes.begin());
      bytes = bytes.subspan(part.size());
      skipped -= before;
    }
  }

 private:
  static constexpr std::size_t payload_bytes = disk_block_bytes - LogFile::record_bytes_for(0);
  static constexpr std::size_t payload_floats = payload_bytes / sizeof(float);
  static constexpr std::size_t write_blocks = 32;

  void write() {
    if (!file_) {
      file_.emplace(disk_->create(), payload_floats, write_blocks * disk_block_bytes,
                    std::make_shared<DiskTraffic>());
    }
    const std::size_t count = unwritten_.size() / payload_bytes;
    const std::span<std::byte> blocks = buffer_.first(count * disk_block_bytes);
    for (std::size_t i = 0; i < count; ++i) {
      file_->encode((blocks_ + i) * disk_block_bytes, 0, 0,
                    reinterpret_cast<const float*>(&unwritten_[i * payload_bytes]),
                    &blocks[i * disk_block_bytes]);
    }
    file_->resize((blocks_ + count) * disk_block_bytes);
    file_->write(blocks_ * disk_block_bytes, blocks);
    blocks_ += count;
    unwritten_.erase(unwritten_.begin(),
                     unwritten_.begin() + static_cast<std::ptrdiff_t>(count * payload_bytes));
  }

  std::shared_ptr<SpillDisk> disk_;
  std::optional<LogFile> file_;
  std::uint64_t blocks_ = 0;
  /// The bytes after those blocks.
  std::vector<std::byte> unwritten_;
  BlockBuffer buffer_;
};

}  // namespace

std::unique_ptr<Stash::Overflow> make_spill_overflow(std::shared_ptr<SpillDisk> disk) {
  return std::make_unique<SpillOverflow>(std::move(disk));
}

}  // namespace gradsum::ps
