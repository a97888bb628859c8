#include "kernels/src/numbering.h"

#include <bit>

#include <algorithm>

#include "core/src/fail.h"
#include "core/src/hash.h"

namespace gradsum {
namespace {

constexpr std::size_t probes_ahead = 64;

/// The low bits, because the ids that reach one shard may share the high ones.
std::uint32_t home_of(std::int64_t id, std::uint32_t mask) {
  return static_cast<std::uint32_t>(mix(static_cast<std::uint64_t>(id))) & mask;
}

}  // namespace

void Numbering::clear(std::size_t expected) {
  size_ = 0;
  entries_.assign(std::bit_ceil(2 * expected), 0);
}

void Numbering::make_room(std::size_t count) {
  if (count > ids_max)
    fail("deduplicate: expected at most {} distinct ids, got {}", ids_max, count);
  if (ids_.size() <= count) ids_.resize(count + count / 4 + 1);
  if (2 * count <= entries_.size()) return;
  entries_.assign(std::bit_ceil(2 * count), 0);
  const auto mask = static_cast<std::uint32_t>(entries_.size() - 1);
  for (std::uint32_t number = 1; number <= size_; ++number) {
    std::uint32_t place = home_of(ids_[number], mask);
    while (entries_[place] != 0) place = (place + 1) & mask;
    entries_[place] = number;
  }
}

std::optional<std::uint32_t> Numbering::find(std::int64_t id) const {
  if (size_ == 0) return std::nullopt;
  const auto mask = static_cast<std::uint32_t>(entries_.size() - 1);
  for (std::uint32_t place = home_of(id, mask); entries_[place] != 0; place = (place + 1) & mask) {
    if (ids_[entries_[place]] == id) return entries_[place] - 1;
  }
  return std::nullopt;
}

// Each id is written down as if it were new, so a new id and a repeat run the same code, and only a
// collision takes a branch.
void Numbering::add(std::span<const std::int64_t> ids, std::uint32_t* numbers) {
  const std::size_t count = ids.size();
  make_room(size_ + count);
  std::uint32_t* entries = entries_.data();
  std::int64_t* seen = ids_.data();
  const auto mask = static_cast<std::uint32_t>(entries_.size() - 1);
  const auto find_home = [=](std::size_t i) {
    numbers[i] = home_of(ids[i], mask);
    __builtin_prefetch(entries + numbers[i]);
  };
  for (std::size_t i = 0; i < std::min(probes_ahead, count); ++i) find_home(i);

  std::uint32_t size = size_;
  for (std::size_t i = 0; i < count; ++i) {
    if (i + probes_ahead < count) find_home(i + probes_ahead);
    if (i + probes_ahead / 2 < count)
      __builtin_prefetch(seen + entries[numbers[i + probes_ahead / 2]]);
    const std::int64_t id = ids[i];
    std::uint32_t place = numbers[i];
    std::uint32_t entry = entries[place];
    while (((seen[entry] ^ id) & -static_cast<std::int64_t>(entry != 0)) != 0) [[unlikely]] {
        place = (place + 1) & mask;
        entry = entries[place];
      }
    seen[size + 1] = id;
    const auto is_new = static_cast<std::uint32_t>(entry == 0);
    size += is_new;
    entry |= size & (0U - is_new);
    entries[place] = entry;
    numbers[i] = entry - 1;
  }
  size_ = size;
}

}  // namespace gradsum
