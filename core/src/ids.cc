#include "core/src/ids.h"

#include <algorithm>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"

namespace gradsum {

Tensor widen_ids(const Tensor& ids, std::string_view operation) {
  require_defined(ids, operation, "the ids");
  if (!is_integer(ids.dtype())) {
    fail("{}: expected int32 or int64 ids, got {}", operation, to_string(ids.dtype()));
  }
  return ids.astype(DType::int64);
}

void require_ids_below(std::span<const std::int64_t> ids, std::int64_t rows,
                       std::string_view operation) {
  // The sign bit of id | (rows - 1 - id) is set exactly for a bad id; this form vectorises.
  const auto last = static_cast<std::uint64_t>(rows) - 1;
  std::uint64_t signs = 0;
  for (const std::int64_t id : ids) {
    signs |= static_cast<std::uint64_t>(id) | (last - static_cast<std::uint64_t>(id));
  }
  if (signs >> 63 == 0) return;
  const auto bad = std::ranges::find_if(ids, [&](std::int64_t id) { return id < 0 || id >= rows; });
  fail("{}: expected ids in [0, {}), got id {}", operation, rows, *bad);
}

}  // namespace gradsum
