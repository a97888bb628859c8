#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/src/memory.h"
#include "ps/src/protocol/message.h"

namespace gradsum::detail {

/// Rows with their ids, and with a min_count how often each was pushed.
struct RowsView {
  /// `width` floats.
  std::span<const float> row(std::size_t i, std::size_t width) const {
    return values.subspan(i * width, width);
  }

  std::span<const std::int64_t> ids{};
  std::span<const float> values{};
  std::span<const std::uint16_t> counts{};
};

/// The same, owned.
struct RowList {
  RowsView view() const { return {ids, values, counts}; }
  void append(const RowsView& from, std::size_t i, std::size_t width);
  /// Keeps the memory.
  void clear();

  std::vector<std::int64_t> ids;
  std::vector<float> values;
  std::vector<std::uint16_t> counts;
};

/// Counts stop at their largest value.
std::uint16_t add_counts(std::uint16_t a, std::uint16_t b);

/// A copy with row i at places[i], or where it was if there are no places.
template <class T>
ps::Array<T> placed(std::span<const T> rows, std::size_t width,
                    std::span<const std::uint32_t> places, const BufferPool& buffers) {
  if (rows.empty()) return {};
  std::shared_ptr<std::byte> memory = buffers.allocate(rows.size_bytes());
  auto* out = reinterpret_cast<T*>(memory.get());
  if (places.empty()) std::ranges::copy(rows, out);
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::copy_n(&rows[i * width], width, out + places[i] * width);
  }
  return {std::move(memory), {out, rows.size()}};
}

/// Gives each shard's update its part of rows that are in order of their shards: those from
/// offsets[shard] up to offsets[shard + 1]. `counts` may be empty.
void split_rows(const ps::Array<std::int64_t>& ids, const ps::Array<float>& values,
                const ps::Array<std::uint16_t>& counts, std::span<const std::size_t> offsets,
                std::size_t width, std::span<ps::Update> updates);
/// The same with a copy of rows in any order, which each shard's keep.
void deal_rows(const RowsView& rows, std::size_t width, const BufferPool& buffers,
               std::span<ps::Update> updates);

}  // namespace gradsum::detail
