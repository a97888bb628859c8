#include "worker/src/gpu/gpu_gradient.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/src/gpu/transfer.h"
#include "core/src/half.h"
#include "kernels/src/gpu/backend.h"
#include "worker/src/job.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

GpuGradient measured(std::shared_ptr<const GpuLookup> lookup, const Tensor& values, Tensor counts) {
  auto peak =
      std::make_shared<gpu::Readback>(gpu::backend().find_peak(values, lookup->batch().count()));
  return {std::move(lookup), values, std::move(counts), std::move(peak)};
}

/// `entries` is as in gpu::SegmentSum.
Tensor sum_groups(const GpuLookup& lookup, const GradientTerms& terms, std::int64_t entries) {
  const gpu::Batch& batch = lookup.batch();
  const std::int64_t most = lookup.distinct().ids.size();
  Tensor sums = Tensor::empty({most, terms.values.shape()[1]}, DType::float32, lookup.stream());
  gpu::backend().sum_segments({.offsets = batch.offsets.slice(0, 0, most + 1),
                               .entries = entries,
                               .count = batch.count(),
                               .positions = batch.positions,
                               .rows = terms.rows,
                               .weights = terms.weights,
                               .values = terms.values,
                               .out = sums});
  return sums;
}

}  // namespace

gpu::RowSums GpuGradient::sums() const {
  gpu::Ids ids = lookup->distinct();
  const std::int64_t most = ids.ids.size();
  return {std::move(ids), values.slice(0, 0, most), counts.slice(0, 0, most)};
}

gpu::RowSums GpuGradient::exact_sums() const {
  lookup->count();
  return sums();
}

GpuGradient::Peak GpuGradient::peak() const {
  const auto bits = static_cast<std::uint64_t>(found_peak->get()[0]);
  return {float_of(static_cast<std::uint32_t>(bits >> 32)), ~static_cast<std::uint32_t>(bits)};
}

GpuGradient sum_terms(const std::shared_ptr<const GpuLookup>& lookup, const GradientTerms& terms) {
  const Tensor sums = sum_groups(*lookup, terms, lookup->batch().inverse.size());
  return measured(lookup, sums,
                  gpu::backend().count_ids(lookup->batch(), sums, terms.rows, terms.padding));
}

GpuGradient with_values(const GpuGradient& gradient, const Tensor& values) {
  return measured(gradient.lookup, values.to(gradient.lookup->stream()), gradient.counts);
}

GpuGradient add_in_order(const gpu::RowSums& all, std::optional<std::int64_t> rows, int shards) {
  const auto lookup = std::make_shared<GpuLookup>(all.ids.ids, all.values.device(), rows, shards);
  return measured(lookup, sum_groups(*lookup, {all.values}, 0),
                  gpu::backend().add_counts(lookup->batch(), all.counts));
}

gpu::RowSums allocate_sums(std::int64_t count, std::int64_t width, const Device& stream) {
  return {{Tensor::empty({count}, DType::int64, stream)},
          Tensor::empty({count, width}, DType::float32, stream),
          Tensor::empty({count}, DType::int32, stream)};
}

gpu::RowSums slice_sums(const gpu::RowSums& all, std::int64_t begin, std::int64_t end) {
  return {{all.ids.ids.slice(0, begin, end)},
          all.values.slice(0, begin, end),
          all.counts.slice(0, begin, end)};
}

void copy_sums(const gpu::RowSums& from, const gpu::RowSums& to) {
  to.ids.ids.copy_from(from.ids.ids);
  to.values.copy_from(from.values);
  to.counts.copy_from(from.counts);
}

StepGradient::Push download(Job& job, const GpuGradient& gradient,
                            std::shared_ptr<LookupState> lookup, const TableOptions& table) {
  const gpu::RowSums sums = gradient.exact_sums();
  const auto width = static_cast<std::size_t>(table.dim);
  if (!lookup) lookup = job.lookups().make(gradient.lookup);
  lookup->bring_to_host();
  Tensor values = job.allocate_outgoing(sums.values.shape());
  gpu::download(sums.values, values);
  std::vector<std::int32_t> counts = sums.counts.to_vector<std::int32_t>();
  if (std::ranges::count(counts, 0) > 0) {
    std::vector<std::int64_t> ids;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      auto* rows = values.data<float>();
      if (ids.size() < i) std::copy_n(rows + i * width, width, rows + ids.size() * width);
      ids.push_back(lookup->grouping.distinct()[i]);
    }
    std::erase(counts, 0);
    values = values.slice(0, 0, std::ssize(ids));
    // They are in order of their shards already, so they keep their places.
    lookup = job.lookups().make(Tensor::from(ids), job.shards());
  }
  std::vector<std::uint16_t> capped(table.min_count > 1 ? counts.size() : 0);
  for (std::size_t i = 0; i < capped.size(); ++i)
    capped[i] = static_cast<std::uint16_t>(std::min(counts[i], UINT16_MAX));
  return {std::move(lookup), share(values), ps::Array(std::move(capped))};
}

}  // namespace gradsum::detail
