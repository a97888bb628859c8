#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>
#include "ps/src/storage/slot_set.h"

namespace gradsum::ps {

/// Rows and their ids, in chunks. The first starts with one row and moves as it grows, so memory
/// follows the most rows that there have been at once. Slots are from 1 to slots(), and a vacant
/// one is used again before a new one.
class RowStore {
 public:
  explicit RowStore(std::size_t row_floats);

  std::uint32_t size() const { return size_; }
  std::uint32_t slots() const { return slots_; }
  bool holds(std::uint32_t slot) const { return !vacant_ || !vacant_->has(slot); }
  /// How many slots it has room for. Rows move only when this grows.
  std::size_t capacity() const { return capacity_; }
  /// The most memory that so many rows take.
  static std::size_t bytes_for(std::size_t rows, std::size_t row_floats);

  float* row(std::uint32_t slot) const {
    return reinterpret_cast<float*>(chunk_of(slot).rows.get()) + place_of(slot) * row_floats_;
  }
  /// The row of each slot, or `absent` for slot 0.
  void locate(std::span<const std::uint32_t> slots, float* absent, float** rows) const;
  std::int64_t id(std::uint32_t slot) const { return ids_around(slot)[place_of(slot)]; }
  void prefetch(std::uint32_t slot) const {
    __builtin_prefetch(&ids_around(slot)[place_of(slot)]);
    for (std::size_t at = 0; at < std::min<std::size_t>(row_floats_, 128); at += 16)
      __builtin_prefetch(row(slot) + at);
  }
  /// Whether the next row makes it grow.
  bool is_full() const {
    return last_vacated_ == 0 && (slots_ == capacity_ || slots_ == UINT32_MAX);
  }
  /// The slot of the next row. Throws Error if there is no memory or no slot left.
  std::uint32_t prepare() {
    if (is_full()) grow();
    return last_vacated_ != 0 ? last_vacated_ : slots_ + 1;
  }
  float* add(std::int64_t id);
  void remove(std::uint32_t slot);

  /// The same slots with rows of another length, whose floats are not set. All count as changed.
  RowStore with_row_floats(std::size_t row_floats) const;

  /// Slot 0 is ignored.
  void mark_changed(std::span<const std::uint32_t> slots);
  /// As in RowStorage.
  void mark_saved(std::uint32_t link);
  /// About how much memory that has taken, with what a snapshot adds.
  std::size_t marks_bytes() const { return (unchanged_.size() + 3) * (slots_ / 8); }
  /// The slots that are vacant, or whose rows a save of that link leaves out. The set stays as it
  /// is.
  std::shared_ptr<const SlotSet> left_out_of(std::uint32_t link) const;

 private:
  struct Chunk {
    std::shared_ptr<std::byte> rows;
    std::shared_ptr<std::byte> ids;
  };

  void grow();
  /// For a write. A snapshot keeps the set that it was given.
  SlotSet& own_vacant();
  /// The slots that have not changed since the link before this one was saved.
  SlotSet unchanged_for(std::uint32_t link) const;
  const Chunk& chunk_of(std::uint32_t slot) const { return chunks_[(slot - 1) >> chunk_shift_]; }
  std::size_t place_of(std::uint32_t slot) const { return (slot - 1) & ((1U << chunk_shift_) - 1); }
  std::int64_t* ids_around(std::uint32_t slot) const {
    return reinterpret_cast<std::int64_t*>(chunk_of(slot).ids.get());
  }

  std::size_t row_floats_;
  int chunk_shift_;
  std::uint32_t size_ = 0;
  std::uint32_t slots_ = 0;
  std::size_t capacity_ = 0;
  std::vector<Chunk> chunks_;
  /// In place of its id, a vacant slot has the one that was vacated before it.
  std::uint32_t last_vacated_ = 0;
  /// Null until a row is removed.
  std::shared_ptr<SlotSet> vacant_;
  /// For each saved link, the slots that did not change between it and the next, or have not since
  /// the last. So a job that never saves marks none.
  std::vector<SlotSet> unchanged_;
};

}  // namespace gradsum::ps
