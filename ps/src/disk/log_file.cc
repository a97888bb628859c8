#include "ps/src/disk/log_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/src/fail.h"
#include "core/src/hash.h"
#include "ps/src/system/secrets.h"

namespace gradsum::ps {

LogFile::LogFile(std::unique_ptr<SpillFile> file, std::size_t floats, std::size_t extent_bytes_max,
                 std::shared_ptr<DiskTraffic> traffic)
    : file_(std::move(file)),
      record_bytes_(record_bytes_for(floats)),
      extent_bytes_max_(extent_bytes_max),
      nonce_(random_id()),
      traffic_(std::move(traffic)) {}

void LogFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  file_->write(offset, bytes);
  traffic_->written_bytes += std::ssize(bytes);
}

void LogFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  file_->read(offset, bytes);
  traffic_->read_bytes += std::ssize(bytes);
}

void LogFile::read(std::vector<Read>& reads) const {
  // Another read costs more than this much that nobody needs.
  constexpr std::size_t gap_bytes_max = 2 * disk_block_bytes;
  std::ranges::sort(reads, {}, &Read::offset);
  std::vector<SpillFile::Extent> extents;
  std::vector<std::size_t> firsts;
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const std::uint64_t begin = block_floor(reads[i].offset);
    const std::uint64_t end = block_ceiling(reads[i].offset + record_bytes_);
    if (extents.empty() || begin > extents.back().offset + extents.back().bytes + gap_bytes_max ||
        end - extents.back().offset > std::max(extent_bytes_max_, extents.back().bytes)) {
      extents.push_back({begin, 0});
      firsts.push_back(i);
    }
    extents.back().bytes = end - extents.back().offset;
  }
  firsts.push_back(reads.size());

  const auto take = [&](std::size_t extent, const std::byte* bytes) {
    traffic_->read_bytes += static_cast<std::int64_t>(extents[extent].bytes);
    for (std::size_t i = firsts[extent]; i < firsts[extent + 1]; ++i) {
      Read& each = reads[i];
      const std::byte* record = bytes + (each.offset - extents[extent].offset);
      if (slot_of(record) == each.slot && is_whole(record, each.offset, each.generation))
        std::memcpy(std::exchange(each.row, nullptr), row_of(record), record_bytes_ - head_bytes);
    }
  };
  const auto drop_done = [&] {
    std::erase_if(reads, [](const Read& each) { return each.row == nullptr; });
  };
  try {
    file_->read_each(extents, take);
  } catch (const Error&) {
    drop_done();
    throw;
  }
  drop_done();
  if (!reads.empty()) fail_damaged(reads[0].offset);
}

std::uint32_t LogFile::checksum(const std::byte* record, std::uint64_t offset,
                                std::uint32_t generation) const {
  const std::uint64_t hash =
      XXH3_64bits(record + sizeof(std::uint32_t), record_bytes_ - sizeof(std::uint32_t));
  return static_cast<std::uint32_t>(hash ^ mix(mix(nonce_ + offset) + generation));
}

void LogFile::encode(std::uint64_t offset, std::uint32_t generation, std::uint32_t slot,
                     const float* row, std::byte* record) const {
  std::memcpy(record + sizeof(std::uint32_t), &slot, sizeof slot);
  std::memcpy(record + head_bytes, row, record_bytes_ - head_bytes);
  const std::uint32_t sum = checksum(record, offset, generation);
  std::memcpy(record, &sum, sizeof sum);
}

std::uint32_t LogFile::slot_of(const std::byte* record) {
  std::uint32_t slot = 0;
  std::memcpy(&slot, record + sizeof(std::uint32_t), sizeof slot);
  return slot;
}

bool LogFile::is_whole(const std::byte* record, std::uint64_t offset,
                       std::uint32_t generation) const {
  const std::uint32_t sum = checksum(record, offset, generation);
  return std::memcmp(record, &sum, sizeof sum) == 0;
}

void LogFile::fail_damaged(std::uint64_t offset) const {
  fail("{:?} is damaged: a row near byte {} does not match its checksum", file_->path(), offset);
}

}  // namespace gradsum::ps
