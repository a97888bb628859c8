#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace gradsum::ps {

/// Rows and their ids, in chunks. The first starts with one row and moves as it grows, so memory
/// follows the most rows that there have been at once. Slots are from 1 to slots(), and a vacant
/// one is used again before a new one.
class RowStore {
 public:
  explicit RowStore(std::size_t row_floats);

  std::uint32_t size() const { return size_; }
  std::uint32_t slots() const { return slots_; }
  bool holds(std::uint32_t slot) const { return slot > vacant_.size() || !vacant_[slot - 1]; }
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
  /// The slot of the next row. Throws Error if there is no memory or no slot left.
  std::uint32_t prepare() {
    if (last_vacated_ != 0) return last_vacated_;
    if (slots_ == capacity_ || slots_ == UINT32_MAX) grow();
    return slots_ + 1;
  }
  float* add(std::int64_t id);
  void remove(std::uint32_t slot);

  /// The same slots with rows of another length, whose floats are not set. All count as changed.
  RowStore with_row_floats(std::size_t row_floats) const;

  // A row counts as changed from its creation or mark until the next forget_changes().
  /// Slot 0 is ignored.
  void mark_changed(std::span<const std::uint32_t> slots);
  void forget_changes();
  /// Of all rows, or of the changed ones.
  std::size_t count(bool only_changed) const;
  bool has_changed(std::uint32_t slot) const {
    return slot > changed_.size() || changed_[slot - 1];
  }

 private:
  struct Chunk {
    std::shared_ptr<std::byte> rows;
    std::shared_ptr<std::byte> ids;
  };

  void grow();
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
  /// By slot - 1, and empty until a row is removed.
  std::vector<bool> vacant_;
  /// For the slots that existed at forget_changes(), by slot - 1. So a job that never saves marks
  /// none.
  std::vector<bool> changed_;
};

}  // namespace gradsum::ps
