#pragma once

#include <algorithm>
#include <optional>

#include "ps/src/storage/bfloat16_rows.h"

namespace gradsum::ps {

/// How a row lies in memory: its values, in float32 or bfloat16, and then its state in float32. So
/// an update misses the cache once.
struct RowFormat {
  explicit RowFormat(const TableOptions& table) : width(static_cast<std::size_t>(table.dim)) {
    if (table.storage == DType::bfloat16) value_floats = narrow.emplace(table).value_floats();
  }

  void read(const float* row, float* values) const {
    narrow ? narrow->read(row, values) : void(std::copy_n(row, width, values));
  }
  void write(const float* values, float* row) const {
    narrow ? narrow->write(values, row) : void(std::copy_n(values, width, row));
  }

  std::size_t width;
  std::optional<Bfloat16Rows> narrow;
  /// Where the state starts.
  std::size_t value_floats = width;
};

}  // namespace gradsum::ps
