#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace gradsum::ps {

/// Rows in order of creation, in chunks that never move. Memory follows the rows that exist.
class RowStore {
 public:
  explicit RowStore(std::size_t row_floats);

  std::uint32_t size() const { return size_; }
  /// `slot` is from 1 to size().
  float* row(std::uint32_t slot) const {
    const std::size_t index = slot - 1;
    return reinterpret_cast<float*>(chunks_[index >> chunk_shift_].get()) +
           (index & ((std::size_t{1} << chunk_shift_) - 1)) * row_floats_;
  }
  /// Adds the row of slot size() + 1. Throws Error if there is no memory or no slot left.
  float* append();

 private:
  std::size_t row_floats_;
  int chunk_shift_;
  std::uint32_t size_ = 0;
  std::vector<std::shared_ptr<std::byte>> chunks_;
};

}  // namespace gradsum::ps
