#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace gradsum::ps {

/// How a snapshot gets rows whose records only say where they are. The shard's thread may call it
/// at any time, and another while it pins the records.
class FarRows {
 public:
  /// What is left of a copy. It needs no pin, and may outlive the table. Returns the places of the
  /// rows that it could not read, which may only have moved meanwhile.
  using Rest = std::function<std::vector<std::size_t>()>;

  virtual ~FarRows() = default;

  virtual std::size_t floats() const = 0;
  /// How many rows a snapshot may hold at once. The more, the fewer and larger are the reads.
  virtual std::size_t window_rows() const = 0;
  /// Copies each slot's row to its place in `out`, and skips slot 0. Throws Error.
  virtual void copy(std::span<const std::uint32_t> slots, float* out) const = 0;
  /// The same for the rows that need no read.
  virtual Rest begin_copy(std::span<const std::uint32_t> slots, float* out) const = 0;
};

}  // namespace gradsum::ps
