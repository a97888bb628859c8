#include "ps/src/tables/recent_changes.h"

#include <bit>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/src/hash.h"

namespace gradsum::ps {
namespace {

constexpr std::uint64_t stamp_count = 255;
constexpr std::size_t ids_in_line = 8;
constexpr std::size_t lines_min = 256;
constexpr std::size_t lines_max = std::size_t{1} << 20;

std::uint8_t stamp_of(std::uint64_t version) {
  return static_cast<std::uint8_t>(version % stamp_count + 1);
}

/// Calls visit(i, stamp, stamp, stamp) for each id. The hash's high bits choose the line.
template <class Line, class Visit>
void visit_stamps(std::span<Line> lines, std::span<const std::int64_t> ids, const Visit& visit) {
  constexpr std::size_t block = 64;
  const int shift = 64 - std::countr_zero(lines.size());
  std::array<std::uint64_t, block> hashes;  // NOLINT(*-member-init): each is set before it is read.
  for (std::size_t first = 0; first < ids.size(); first += block) {
    const std::size_t count = std::min(block, ids.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      hashes[i] = mix(static_cast<std::uint64_t>(ids[first + i]));
      __builtin_prefetch(&lines[hashes[i] >> shift]);
    }
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t hash = hashes[i];
      auto& stamps = lines[hash >> shift].stamps;
      visit(first + i, stamps[hash % 64], stamps[(hash >> 6) % 64], stamps[(hash >> 12) % 64]);
    }
  }
}

}  // namespace

// Each line is repeated in all those that take over its ids.
void RecentChanges::make_room(std::size_t ids) {
  const std::size_t count = std::bit_ceil(std::clamp(ids / ids_in_line, lines_min, lines_max));
  if (count <= lines_.size()) return;
  std::vector<Line> more(count);
  for (std::size_t i = 0; i < count && !lines_.empty(); ++i)
    more[i] = lines_[i / (count / lines_.size())];
  lines_ = std::move(more);
}

void RecentChanges::watch(std::size_t ids) {
  make_room(ids);
  if (std::exchange(is_used_, false)) ++version_;
}

void RecentChanges::note(std::span<const std::int64_t> ids) {
  if (lines_.empty() || ids.empty()) return;
  make_room(ids.size());
  is_used_ = true;
  visit_stamps(std::span(lines_), ids,
               [stamp = stamp_of(version_)](std::size_t /*i*/, auto&... stamps) {
                 ((stamps = stamp), ...);
               });
}

void RecentChanges::note_all() {
  is_used_ = false;
  oldest_ = ++version_;
}

std::size_t RecentChanges::select(std::span<const std::int64_t> ids, std::uint64_t since,
                                  std::uint32_t* places) const {
  if (lines_.empty() || since < oldest_ || since > version_ || version_ - since >= stamp_count) {
    std::iota(places, places + ids.size(), 0U);
    return ids.size();
  }
  if (since == version_ && !is_used_) return 0;
  std::array<std::uint8_t, stamp_count + 1> is_recent{};
  for (std::uint64_t version = since; version <= version_; ++version)
    is_recent[stamp_of(version)] = 1;
  std::size_t count = 0;
  visit_stamps(std::span(lines_), ids, [&](std::size_t i, auto... stamps) {
    places[count] = static_cast<std::uint32_t>(i);
    count += (is_recent[stamps] & ...);
  });
  return count;
}

}  // namespace gradsum::ps
