#include "ps/src/server/row_store.h"

#include <algorithm>
#include <bit>
#include <limits>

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

float* RowStore::append(std::int64_t id) {
  if (size_ == std::numeric_limits<std::uint32_t>::max()) {
    fail("push: a shard holds at most {} rows of a table; use more servers", size_);
  }
  if (size_ >> chunk_shift_ == chunks_.size()) {
    chunks_.push_back({map_zeros((row_floats_ * sizeof(float)) << chunk_shift_, Pages::huge),
                       map_zeros(sizeof id << chunk_shift_, Pages::huge)});
  }
  ++size_;
  ids_around(size_)[place_of(size_)] = id;
  return row(size_);
}

void RowStore::mark_changed(std::span<const std::uint32_t> slots) {
  const std::size_t known = changed_.size();
  if (known == 0) return;
  for (const std::size_t slot : slots) {
    if (slot - 1 < known) changed_[slot - 1] = true;
  }
}

void RowStore::forget_changes() { changed_.assign(size_, false); }

std::size_t RowStore::changed_count() const {
  return size_ - static_cast<std::size_t>(std::count(changed_.begin(), changed_.end(), false));
}

std::uint32_t RowStore::next_changed(std::uint32_t slot) const {
  while (slot < changed_.size() && !changed_[slot]) ++slot;
  return slot + 1;
}

}  // namespace gradsum::ps
