#include <gradsum/kernels/sparse.h>

#include <array>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "kernels/src/results.h"

namespace gradsum {
namespace {

IndexedSlices deduplicate_into(const IndexedSlices& slices, const Tensor& inverse,
                               ThreadPool* pool) {
  require_ids_in(slices, slices.rows(), "deduplicate");
  return backend(slices.device()).merge({&slices, 1}, Rounding::to_dtype, inverse, pool);
}

}  // namespace

IndexedSlices deduplicate(const IndexedSlices& slices, ThreadPool* pool) {
  return deduplicate_into(slices, {}, pool);
}

Deduplicated deduplicate_with_inverse(const IndexedSlices& slices, ThreadPool* pool) {
  const Tensor inverse = new_result(slices.ids().shape(), DType::int64, slices.device());
  return {deduplicate_into(slices, inverse, pool), inverse};
}

void oneside_add(const IndexedSlices& slices, const Tensor& dense, ThreadPool* pool) {
  require_writable(dense, "oneside_add", "the dense tensor");
  require_fit(slices, dense.shape(), dense.dtype(), dense.device(), "oneside_add");
  backend(dense.device()).oneside_add(slices, dense, pool);
}

Tensor gather(const Tensor& table, const Tensor& ids, const KernelOptions& options) {
  require_defined(table, "gather", "the table");
  if (table.rank() == 0) fail("gather: expected a table with rows, got shape ()");
  const Tensor packed_ids = widen_ids(ids, "gather").contiguous();
  require_on(table.device(), ids, "gather", "the ids");
  backend(table.device()).require_ids_below(packed_ids, table.shape()[0], "gather");
  const Shape shape = join(ids.shape(), axes(table.shape(), 1, table.rank()));
  Tensor out = output_for(options, shape, table.dtype(), table.device(), "gather");

  const bool direct = !options.accumulate && out.is_contiguous() && !may_overlap(out, table) &&
                      !may_overlap(out, packed_ids);
  const Tensor rows = direct ? out : new_result(shape, table.dtype(), table.device());
  backend(out.device()).gather(table, packed_ids, rows, options.pool);
  if (options.accumulate) {
    backend(out.device()).add_n(std::array<Gradient, 2>{out, rows}, out, options.pool);
  } else {
    out.copy_from(rows);
  }
  return out;
}

Tensor to_dense(const IndexedSlices& slices, const KernelOptions& options) {
  const bool out_has_rows = options.out.rank() > 0;
  if (!slices.rows() && !out_has_rows) {
    fail("to_dense: expected the height from the slices' rows or from out, got neither");
  }
  const std::int64_t rows = slices.rows().value_or(out_has_rows ? options.out.shape()[0] : 0);
  const Shape shape = join({rows}, slices.row_shape());
  require_ids_in(slices, rows, "to_dense");
  Tensor out = output_for(options, shape, slices.values().dtype(), slices.device(), "to_dense");
  if (options.accumulate) {
    backend(out.device()).oneside_add(slices, out, options.pool);
  } else {
    backend(out.device()).add_n(std::array<Gradient, 1>{slices}, out, options.pool);
  }
  return out;
}

}  // namespace gradsum
