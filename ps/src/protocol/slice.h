#pragma once

#include <cstdint>
#include <optional>

#include "ps/src/protocol/row_block.h"

namespace gradsum::ps {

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
