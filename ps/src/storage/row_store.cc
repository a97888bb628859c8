#include "ps/src/storage/row_store.h"

#include <algorithm>
#include <bit>

#include "core/src/fail.h"
#include "ps/src/storage/arena.h"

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
  const std::size_t row_bytes = row_floats_ * sizeof(float);
  const std::size_t whole = std::size_t{1} << chunk_shift_;
  if (capacity_ >= whole) {
    chunks_.push_back(
        {arena::allocate(whole * row_bytes), arena::allocate(whole * sizeof(std::int64_t))});
    capacity_ += whole;
    return;
  }
  const std::size_t rows = std::min(whole, arena::next_count(capacity_, row_bytes));
  Chunk larger = {arena::allocate(rows * row_bytes), arena::allocate(rows * sizeof(std::int64_t))};
  if (!chunks_.empty()) {
    arena::move(chunks_[0].rows.get(), capacity_ * row_bytes, larger.rows.get());
    arena::move(chunks_[0].ids.get(), capacity_ * sizeof(std::int64_t), larger.ids.get());
  }
  chunks_ = {std::move(larger)};
  capacity_ = rows;
}

std::size_t RowStore::bytes_for(std::size_t rows, std::size_t row_floats) {
  return arena::cost_of(rows * row_floats * sizeof(float)) +
         arena::cost_of(rows * sizeof(std::int64_t));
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
    own_vacant().remove(slot);
    mark_changed({&slot, 1});
  } else {
    ++slots_;
  }
  ++size_;
  stored = id;
  return row(slot);
}

SlotSet& RowStore::own_vacant() {
  if (vacant_.use_count() != 1) vacant_ = std::make_shared<SlotSet>(vacant_ ? *vacant_ : SlotSet());
  return *vacant_;
}

void RowStore::remove(std::uint32_t slot) {
  own_vacant().add(slot);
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
  if (unchanged_.empty()) return;
  for (const std::uint32_t slot : slots) unchanged_.back().remove(slot);
}

SlotSet RowStore::unchanged_for(std::uint32_t link) const {
  if (link == 0 || link > unchanged_.size()) return {};
  SlotSet unchanged = unchanged_[link - 1];
  for (const SlotSet& later : std::span(unchanged_).subspan(link)) unchanged.intersect(later);
  return unchanged;
}

void RowStore::mark_saved(std::uint32_t link) {
  SlotSet left_out = unchanged_for(link);
  unchanged_.resize(link);
  if (link > 0) unchanged_.back() = std::move(left_out);
  unchanged_.push_back(SlotSet::up_to(slots_));
}

std::shared_ptr<const SlotSet> RowStore::left_out_of(std::uint32_t link) const {
  if (link == 0 && vacant_) return vacant_;
  const auto left_out = std::make_shared<SlotSet>(unchanged_for(link));
  if (vacant_) left_out->unite(*vacant_);
  return left_out;
}

}  // namespace gradsum::ps
