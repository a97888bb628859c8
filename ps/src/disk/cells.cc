#include "ps/src/disk/cells.h"

#include <sys/mman.h>

#include <utility>

#include "core/src/fail.h"
#include "ps/src/disk/place.h"
#include "ps/src/disk/spill_disk.h"
#include "ps/src/storage/arena.h"

namespace gradsum::ps {

std::size_t Cells::bytes_for(std::size_t cells, std::size_t floats) {
  std::size_t bytes = 0;
  for (const std::size_t each : item_bytes(floats)) bytes += arena::cost_of(cells * each);
  return bytes;
}

void Cells::reserve(std::size_t more) {
  if (has_room(more)) return;
  if (size_ + more > Place::numbers_max)
    fail("a shard keeps at most {} rows of a table in memory; use more shards", Place::numbers_max);
  move_to(arena::next_count(size_ + more, floats_ * sizeof(float)));
}

std::uint32_t Cells::add() {
  vacate(size_);
  touched_ = std::max<std::size_t>(touched_, size_ + 1);
  return size_++;
}

void Cells::move_to(std::size_t capacity) {
  const std::array<std::size_t, 3> items = item_bytes(floats_);
  std::array<std::shared_ptr<std::byte>, 3> others;
  for (std::size_t i = 0; i < items.size(); ++i) others[i] = arena::allocate(capacity * items[i]);
  for (std::size_t i = 0; i < items.size(); ++i)
    arena::move(columns_[i].get(), size_ * items[i], others[i].get());
  columns_ = std::move(others);
  capacity_ = capacity;
  touched_ = size_;
}

void Cells::trim(std::size_t more) {
  const std::size_t kept = size_ + more;
  const std::array<std::size_t, 3> items = item_bytes(floats_);
  if (kept * items[0] <= arena::heap_bytes_max) return move_to(kept + 1);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (capacity_ * items[i] <= arena::heap_bytes_max) continue;
    const std::size_t begin = block_ceiling(arena::cost_of(kept * items[i]));
    const std::size_t end = std::min(arena::cost_of(touched_ * items[i]), capacity_ * items[i]);
    if (begin < end) ::madvise(columns_[i].get() + begin, end - begin, MADV_DONTNEED);
  }
  touched_ = kept;
}

}  // namespace gradsum::ps
