#include "worker/src/row_list.h"

#include <algorithm>
#include <utility>

#include "ps/src/protocol/placement.h"

namespace gradsum::detail {

void RowList::append(const RowsView& from, std::size_t i, std::size_t width) {
  const std::span<const float> row = from.row(i, width);
  ids.push_back(from.ids[i]);
  values.insert(values.end(), row.begin(), row.end());
  if (!from.counts.empty()) counts.push_back(from.counts[i]);
}

void RowList::clear() {
  ids.clear();
  values.clear();
  counts.clear();
}

std::uint16_t add_counts(std::uint16_t a, std::uint16_t b) {
  return static_cast<std::uint16_t>(std::min(a + b, UINT16_MAX));
}

void split_rows(const ps::Array<std::int64_t>& ids, const ps::Array<float>& values,
                const ps::Array<std::uint16_t>& counts, std::span<const std::size_t> offsets,
                std::size_t width, std::span<ps::Update> updates) {
  for (std::size_t shard = 0; shard < updates.size(); ++shard) {
    const std::size_t begin = offsets[shard];
    const std::size_t end = offsets[shard + 1];
    updates[shard].ids = ids.part(begin, end);
    updates[shard].gradients = values.part(begin * width, end * width);
    updates[shard].counts = counts.size() == 0 ? counts : counts.part(begin, end);
  }
}

void deal_rows(const RowsView& rows, std::size_t width, const BufferPool& buffers,
               std::span<ps::Update> updates) {
  ps::Partition partition;
  partition.build(rows.ids, static_cast<int>(updates.size()));
  split_rows(placed(rows.ids, 1, partition.places, buffers),
             placed(rows.values, width, partition.places, buffers),
             placed(rows.counts, 1, partition.places, buffers), partition.offsets, width, updates);
}

}  // namespace gradsum::detail
