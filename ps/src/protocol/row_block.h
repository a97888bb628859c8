#pragma once

#include <cstdint>
#include <optional>

#include "ps/src/protocol/array.h"

namespace gradsum::ps {

/// Some of a table's contents: the only form in which they enter or leave a RowStorage. A block has
/// rows, or else the counts of ids that are still short of the table's min_count.
struct RowBlock {
  Array<std::int64_t> ids{};
  /// For each id its values in float32, followed by its optimizer state if `with_state`.
  Array<float> rows{};
  bool with_state = false;
  /// The step of each id's last push, for a table that evicts. Empty stands for the current step.
  Array<std::uint64_t> stamps{};
  /// In place of rows: how often each id was pushed.
  Array<std::int32_t> counts{};
};

/// What a table has been through, and its contents do not show.
struct TableTotals {
  /// The most rows, and the most counted ids, at once. Their memory stays, for later ones.
  std::uint64_t peak_rows = 0;
  std::uint64_t peak_counts = 0;
  std::uint64_t evicted_rows = 0;
};

/// A part of a table or parameter, on its way to a replica that is catching up.
struct Slice {
  std::uint32_t table = 0;
  /// For a parameter, `rows` has the values of some elements and then each plane of their state.
  RowBlock block{};
  /// The first of those elements, within the shard's part.
  std::uint64_t first = 0;
  /// A table's last slice has these.
  std::optional<TableTotals> totals{};
};

}  // namespace gradsum::ps
