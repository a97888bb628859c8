#include "ps/src/disk/row_log.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/disk/place.h"

namespace gradsum::ps {
namespace {

// The file's size in eighths of its rows: the least with which cleaning always gains, that to
// which it grows if the disk has room, that at which it shrinks, and that which it then has.
constexpr std::size_t eighths_min = 9;
constexpr std::size_t eighths_wanted = 14;
constexpr std::size_t eighths_max = 16;
constexpr std::size_t eighths_shrunk = 12;

}  // namespace

RowLog::RowLog(LogSpace& space, Records& records, std::size_t floats,
               std::shared_ptr<DiskTraffic> traffic)
    : space_(&space),
      records_(&records),
      floats_(floats),
      record_bytes_(LogFile::record_bytes_for(floats)),
      segment_records_(static_cast<std::uint32_t>(
          std::max<std::size_t>(space.segment_bytes / record_bytes_, 1))),
      segment_bytes_(block_ceiling(segment_records_ * record_bytes_)),
      traffic_(std::move(traffic)) {}

std::size_t RowLog::segments_for(std::size_t rows, std::size_t eighths) const {
  // A segment may end in padding.
  return 4 + std::max(rows * record_bytes_ * eighths / 8 / segment_bytes_,
                      rows * eighths_min / 8 / segment_records_);
}

void RowLog::reserve(std::size_t rows) {
  const std::size_t needed = segments_for(rows, eighths_min);
  if (needed > segments_.size() && !try_to_grow(needed + needed / 16)) grow(needed);
}

void RowLog::grow(std::size_t segments) {
  if (segments * segment_records_ > Place::numbers_max)
    fail("a spill file holds at most {} records; use more shards", Place::numbers_max);
  if (!file_) {
    file_ = std::make_shared<LogFile>(space_->disk->create(), floats_, space_->segment_bytes / 8,
                                      traffic_);
  }
  file_->resize(segments * segment_bytes_);
  while (segments_.size() < segments) {
    free_.insert(free_.end(), static_cast<std::uint32_t>(segments_.size()));
    segments_.emplace_back();
  }
}

bool RowLog::try_to_grow(std::size_t segments) try {
  grow(segments);
  return true;
} catch (const Error&) {
  return false;
}

void RowLog::append(std::span<const Row> rows, const Stored& stored) {
  for (std::size_t done = 0; done < rows.size(); done += write(rows, done, stored))
    free_segments(true);
}

std::size_t RowLog::write(std::span<const Row> rows, std::size_t first, const Stored& stored) {
  if (!head_) {
    if (free_.empty()) fail("a spill file has no free segment, after an earlier failure");
    head_ = free_.extract(free_.begin()).value();
    segments_[*head_].generation = ++generation_;
  }
  Segment& head = segments_[*head_];
  const std::uint32_t location = *head_ * segment_records_ + head_records_;
  const auto count = static_cast<std::uint32_t>(
      std::min<std::size_t>(rows.size() - first, segment_records_ - head_records_));
  const std::uint64_t offset = offset_of(location);
  const std::size_t end = tail_.size() + count * record_bytes_;
  const std::span<std::byte> buffer = space_->writing.first(segment_bytes_);
  std::ranges::copy(tail_, buffer.begin());
  for (std::size_t i = 0; i < count; ++i) {
    constexpr std::size_t ahead = 4;
    const float* soon = rows[first + std::min<std::size_t>(i + ahead, count - 1)].floats;
    for (std::size_t at = 0; at < std::min<std::size_t>(floats_, 128); at += 16)
      __builtin_prefetch(soon + at);
    file_->encode(offset + i * record_bytes_, head.generation, rows[first + i].slot,
                  rows[first + i].floats, &buffer[tail_.size() + i * record_bytes_]);
  }
  std::fill(buffer.data() + end, buffer.data() + block_ceiling(end), std::byte{});
  file_->write(offset - tail_.size(), buffer.first(block_ceiling(end)));

  tail_.assign(buffer.data() + block_floor(end), buffer.data() + end);
  head.live += count;
  rows_ += count;
  head_records_ += count;
  if (head_records_ == segment_records_) close_head();
  for (std::uint32_t i = 0; i < count; ++i) stored(first + i, location + i);
  return count;
}

void RowLog::close_head() {
  if (head_ && segments_[*head_].live == 0) free_.insert(*head_);
  head_.reset();
  head_records_ = 0;
  tail_.clear();
}

void RowLog::release(std::uint32_t location) {
  const std::uint32_t segment = location / segment_records_;
  --rows_;
  if (--segments_[segment].live == 0 && head_ != segment) free_.insert(segment);
}

void RowLog::free_segments(bool may_grow) {
  while (free_.size() < 2) {
    const std::size_t size = segments_.size();
    const std::size_t larger = std::min(segments_for(rows_, eighths_wanted), size + size / 16 + 1);
    may_grow = may_grow && larger > size && try_to_grow(larger);
    if (may_grow) continue;
    if (const std::optional<std::uint32_t> segment = emptiest()) clean(*segment);
  }
}

// Among a stretch of the segments, so that the search does not grow with the file.
std::optional<std::uint32_t> RowLog::emptiest() {
  constexpr std::size_t stretch = 1024;
  std::optional<std::uint32_t> best;
  std::uint32_t fewest = segment_records_;
  for (std::size_t left = std::min(stretch, segments_.size()); left > 0; --left) {
    const auto segment = static_cast<std::uint32_t>(searched_++ % segments_.size());
    const std::uint32_t live = segments_[segment].live;
    if (live == 0 || live >= fewest || head_ == segment) continue;
    best = segment;
    fewest = live;
  }
  return best;
}

void RowLog::clean(std::uint32_t segment) {
  const std::span<std::byte> buffer = space_->cleaning.first(segment_bytes_);
  const std::uint32_t first = segment * segment_records_;
  file_->read(offset_of(first), buffer);
  const RowStore& store = records_->store();
  const auto slot_at = [&](std::size_t i) {
    const std::uint32_t slot = LogFile::slot_of(&buffer[i * record_bytes_]);
    return slot <= store.slots() ? slot : 0;
  };
  for (std::uint32_t i = 0; i < segment_records_; ++i) {
    if (slot_at(i) != 0) __builtin_prefetch(store.row(slot_at(i)));
  }
  std::vector<Row> live;
  for (std::uint32_t i = 0; i < segment_records_; ++i) {
    const std::uint32_t slot = slot_at(i);
    const std::byte* record = &buffer[i * record_bytes_];
    if (slot != 0 && Place::of(*records_, slot) == Place::in_log(first + i) &&
        file_->is_whole(record, offset_of(first + i), segments_[segment].generation))
      live.push_back({slot, LogFile::row_of(record)});
  }
  if (live.size() != segments_[segment].live) file_->fail_damaged(offset_of(first));
  const Stored moved = [&](std::size_t i, std::uint32_t location) {
    release(first);
    Place::in_log(location).give_to(*records_, live[i].slot);
  };
  for (std::size_t done = 0; done < live.size();) done += write(live, done, moved);
}

std::size_t RowLog::shrunk_segments(std::size_t rows, std::size_t reserved) const {
  return std::max(segments_for(rows, eighths_shrunk), segments_for(reserved, eighths_min));
}

bool RowLog::is_oversized(std::size_t rows, std::size_t reserved) const {
  return segments_.size() > segments_for(rows, eighths_max) &&
         segments_.size() > shrunk_segments(rows, reserved) * 9 / 8;
}

// The lowest free segment is used first, so what leaves the last one does not return to it.
void RowLog::shrink(std::size_t rows, std::size_t reserved) {
  for (const std::size_t target = shrunk_segments(rows, reserved); segments_.size() > target;) {
    const auto last = static_cast<std::uint32_t>(segments_.size() - 1);
    free_segments(false);
    if (head_ == last) close_head();
    if (segments_[last].live > 0) clean(last);
    free_.erase(last);
    segments_.pop_back();
  }
  file_->resize(file_bytes());
}

}  // namespace gradsum::ps
