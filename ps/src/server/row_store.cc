#include "ps/src/server/row_store.h"

#include <bit>

#include "core/src/fail.h"
#include "core/src/memory.h"

namespace gradsum::ps {
namespace {

/// Large, because Linux limits a process to about 65,000 mappings.
constexpr std::size_t chunk_bytes_max = std::size_t{128} << 20;

}  // namespace

RowStore::RowStore(std::size_t row_floats)
    : row_floats_(row_floats),
      chunk_shift_(std::countr_zero(std::bit_floor(chunk_bytes_max / sizeof(float) / row_floats))) {
}

void RowStore::grow() {
  if (slots_ == UINT32_MAX) {
    fail("push: a shard holds at most {} rows of a table; use more servers", slots_);
  }
  chunks_.push_back({map_zeros((row_floats_ * sizeof(float)) << chunk_shift_, Pages::huge),
                     map_zeros(sizeof(std::int64_t) << chunk_shift_, Pages::huge)});
}

// As row(), but on copies of the members, which the stores to `rows` could alias.
void RowStore::locate(std::span<const std::uint32_t> slots, float* absent, float** rows) const {
  const Chunk* chunks = chunks_.data();
  const std::size_t floats = row_floats_;
  const int shift = chunk_shift_;
  const std::uint32_t mask = (1U << shift) - 1;
  for (const std::uint32_t slot : slots) {
    const std::uint32_t index = slot - 1;
    *rows++ = slot == 0 ? absent
                        : reinterpret_cast<float*>(chunks[index >> shift].rows.get()) +
                              (index & mask) * floats;
  }
}

float* RowStore::add(std::int64_t id) {
  const std::uint32_t slot = prepare();
  std::int64_t& stored = ids_around(slot)[place_of(slot)];
  if (slot == last_vacated_) {
    last_vacated_ = static_cast<std::uint32_t>(stored);
    vacant_[slot - 1] = false;
    mark_changed({&slot, 1});
  } else {
    ++slots_;
  }
  ++size_;
  stored = id;
  return row(slot);
}

void RowStore::remove(std::uint32_t slot) {
  if (slot > vacant_.size()) vacant_.resize(slots_);
  vacant_[slot - 1] = true;
  ids_around(slot)[place_of(slot)] = last_vacated_;
  last_vacated_ = slot;
  --size_;
}

RowStore RowStore::with_row_floats(std::size_t row_floats) const {
  RowStore other(row_floats);
  while (other.slots_ < slots_) other.add(id(other.slots_ + 1));
  other.size_ = size_;
  other.last_vacated_ = last_vacated_;
  other.vacant_ = vacant_;
  return other;
}

void RowStore::mark_changed(std::span<const std::uint32_t> slots) {
  const std::size_t known = changed_.size();
  if (known == 0) return;
  for (const std::size_t slot : slots) {
    if (slot - 1 < known) changed_[slot - 1] = true;
  }
}

void RowStore::forget_changes() { changed_.assign(slots_, false); }

std::size_t RowStore::count(bool only_changed) const {
  if (!only_changed) return size_;
  std::size_t count = 0;
  for (std::uint32_t slot = slots_; slot > 0; --slot) count += has_changed(slot) && holds(slot);
  return count;
}

std::uint32_t RowStore::next(std::uint32_t slot, bool only_changed) const {
  ++slot;
  while ((only_changed && !has_changed(slot)) || !holds(slot)) ++slot;
  return slot;
}

}  // namespace gradsum::ps
