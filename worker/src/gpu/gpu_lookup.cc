#include "worker/src/gpu/gpu_lookup.h"

#include <algorithm>

#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/gpu/backend.h"

namespace gradsum::detail {

GpuLookup::GpuLookup(const Tensor& ids, const Device& origin, std::optional<std::int64_t> rows,
                     int shards)
    : shape_(ids.shape()),
      origin_(origin),
      rows_(rows),
      batch_(gpu::backend().make_batch(ids, rows, shards)),
      facts_(std::make_shared<gpu::Readback>(batch_.facts)) {}

gpu::Ids GpuLookup::distinct() const {
  if (facts_->ready()) return {batch_.distinct.slice(0, 0, count())};
  return {batch_.distinct, batch_.count()};
}

std::optional<std::int64_t> GpuLookup::limit_for(std::optional<std::int64_t> rows) const {
  return rows && rows_ ? std::min(rows, rows_) : (rows ? rows : rows_);
}

void GpuLookup::require_below(std::optional<std::int64_t> rows, const std::string& title) const {
  require_ids_in(facts_->get(), limit_for(rows), title);
}

Tensor GpuLookup::ids() const {
  Tensor given = Tensor::empty(shape_, DType::int64, stream());
  gpu::backend().gather(batch_.distinct, batch_.inverse, given, nullptr);
  return given;
}

Tensor GpuLookup::expand(const Tensor& rows, const Tensor& out) const {
  const Shape shape = join(shape_, {rows.shape()[1]});
  const bool is_direct = out.device() == stream() && out.shape() == shape && out.is_contiguous();
  const Tensor all = is_direct ? out : Tensor::empty(shape, DType::float32, stream());
  gpu::backend().gather(rows.to(stream()), batch_.inverse, all, nullptr);
  if (!out.defined()) return all.to(origin_);
  out.copy_from(all);
  return out;
}

Tensor GpuLookup::first_of_each(const Tensor& rows) const {
  const std::int64_t width = rows.shape()[rows.rank() - 1];
  const Tensor firsts = Tensor::empty({count()}, DType::int32, stream());
  gpu::backend().gather(batch_.positions, batch_.offsets.slice(0, 0, count()), firsts, nullptr);
  Tensor distinct = Tensor::empty({count(), width}, DType::float32, stream());
  gpu::backend().gather(rows.to(stream()).reshape({shape_.elements(), width}),
                        firsts.astype(DType::int64), distinct, nullptr);
  return distinct;
}

void require_ids_in(std::span<const std::int64_t> facts, std::optional<std::int64_t> limit,
                    const std::string& title) {
  if (limit && facts.back() > 0) require_ids_below(facts.first(1), *limit, title);
}

}  // namespace gradsum::detail
