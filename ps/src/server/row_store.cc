#include "ps/src/server/row_store.h"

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

float* RowStore::append() {
  if (size_ == std::numeric_limits<std::uint32_t>::max()) {
    fail("push: a shard holds at most {} rows of a table; use more servers", size_);
  }
  if (size_ >> chunk_shift_ == chunks_.size()) {
    chunks_.push_back(map_zeros((row_floats_ * sizeof(float)) << chunk_shift_, Pages::huge));
  }
  return row(++size_);
}

}  // namespace gradsum::ps
