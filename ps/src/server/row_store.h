#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace gradsum::ps {

/// Rows and their ids in order of creation, in chunks that never move. Memory follows the rows that
/// exist. Slots are from 1 to size().
class RowStore {
 public:
  explicit RowStore(std::size_t row_floats);

  std::uint32_t size() const { return size_; }
  std::size_t row_floats() const { return row_floats_; }
  std::size_t bytes_for(std::size_t rows) const {
    return rows * (row_floats_ * sizeof(float) + sizeof(std::int64_t));
  }

  float* row(std::uint32_t slot) const {
    return reinterpret_cast<float*>(chunk_of(slot).rows.get()) + place_of(slot) * row_floats_;
  }
  std::int64_t id(std::uint32_t slot) const { return ids_around(slot)[place_of(slot)]; }
  /// Adds the row of slot size() + 1. Throws Error if there is no memory or no slot left.
  float* append(std::int64_t id);

  // A row counts as changed from its creation or mark until the next forget_changes().
  /// Slot 0 is ignored.
  void mark_changed(std::span<const std::uint32_t> slots);
  void forget_changes();
  std::size_t changed_count() const;
  /// The first changed slot after `slot`. There must be one.
  std::uint32_t next_changed(std::uint32_t slot) const;

 private:
  struct Chunk {
    std::shared_ptr<std::byte> rows;
    std::shared_ptr<std::byte> ids;
  };

  const Chunk& chunk_of(std::uint32_t slot) const { return chunks_[(slot - 1) >> chunk_shift_]; }
  std::size_t place_of(std::uint32_t slot) const { return (slot - 1) & ((1U << chunk_shift_) - 1); }
  std::int64_t* ids_around(std::uint32_t slot) const {
    return reinterpret_cast<std::int64_t*>(chunk_of(slot).ids.get());
  }

  std::size_t row_floats_;
  int chunk_shift_;
  std::uint32_t size_ = 0;
  std::vector<Chunk> chunks_;
  /// For the rows that existed at forget_changes(), by slot - 1. So a job that never saves marks
  /// none.
  std::vector<bool> changed_;
};

}  // namespace gradsum::ps
