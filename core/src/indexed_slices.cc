#include <gradsum/core/indexed_slices.h>

#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"

namespace gradsum {

IndexedSlices::IndexedSlices(const Tensor& ids, Tensor values, std::optional<std::int64_t> rows)
    : ids_(widen_ids(ids, "IndexedSlices")), values_(std::move(values)), rows_(rows) {
  require_defined(values_, "IndexedSlices", "the values");
  require_on(ids.device(), values_, "IndexedSlices", "the values");
  if (values_.rank() < ids.rank() || axes(values_.shape(), 0, ids.rank()) != ids.shape()) {
    fail("IndexedSlices: expected the values' shape to start with the ids' shape {}, got {}",
         to_string(ids.shape()), to_string(values_.shape()));
  }
  if (rows && *rows < 0) fail("IndexedSlices: expected 0 or more rows, got {}", *rows);
}

Shape IndexedSlices::row_shape() const {
  return axes(values_.shape(), ids_.rank(), values_.rank());
}

}  // namespace gradsum
