#include "python/src/gpu_bags.h"

#include <algorithm>
#include <utility>

#include "core/src/ids.h"
#include "kernels/src/gpu/backend.h"
#include "worker/src/gpu/gpu_gradient.h"
#include "worker/src/job.h"

namespace gradsum::python {
namespace {

bool is_on_gpu(const BagTable& each) { return each.table->on_gpu() != nullptr; }

/// Where each bag starts and the last one ends, on `stream`. It also fills the feature_bounds.
Tensor upload_bounds(BagBatch& batch, const Device& stream) {
  const std::int64_t ids = batch.ids.size();
  if (!batch.offsets.device().is_cuda()) {
    const std::vector<std::int64_t> bounds = bounds_of(batch);
    batch.feature_bounds.clear();
    for (std::size_t feature = 0; feature <= batch.features; ++feature)
      batch.feature_bounds.push_back(bounds[feature * batch.bags]);
    return Tensor::borrow(bounds.data(), {std::ssize(bounds)}).to(stream);
  }
  std::vector<std::int64_t>& starts = batch.feature_bounds;
  if (batch.features == 1) starts = {0, ids};
  if (starts.size() != batch.features + 1 || starts.front() != 0 || starts.back() > ids ||
      !std::ranges::is_sorted(starts))
    fail_offsets(ids);
  const auto bags = static_cast<std::int64_t>(batch.features * batch.bags);
  if (batch.offsets.size() > bags) return batch.offsets.to(stream);
  Tensor bounds = Tensor::empty({bags + 1}, DType::int64, stream);
  bounds.slice(0, 0, bags).copy_from(batch.offsets);
  bounds.slice(0, bags, bags + 1).copy_from(Tensor::borrow(&ids, {1}));
  return bounds;
}

/// The stretches of `all` that belong to these features, end to end.
Tensor joined(const Tensor& all, std::span<const gpu::BagShapes::Feature> features) {
  const auto stretch = [&](const auto& each) {
    return all.slice(0, each.first_id, each.first_id + each.ids);
  };
  if (!all.defined()) return {};
  if (features.size() == 1) return stretch(features[0]);
  std::int64_t count = 0;
  for (const auto& each : features) count += each.ids;
  Tensor result = Tensor::empty({count}, all.dtype(), all.device());
  count = 0;
  for (const auto& each : features) {
    result.slice(0, count, count + each.ids).copy_from(stretch(each));
    count += each.ids;
  }
  return result;
}

}  // namespace

bool GpuBagPass::is_needed(std::span<const BagTable> tables, const BagBatch& batch) {
  return batch.ids.device().is_cuda() || std::ranges::any_of(tables, is_on_gpu);
}

GpuBagPass::GpuBagPass(std::span<const BagTable> tables, const BagBatch& batch)
    : origin_(batch.ids.device()),
      stream_(origin_.is_cuda() ? origin_
                                : std::ranges::find_if(tables, is_on_gpu)->table->options().device),
      bags_(static_cast<std::int64_t>(batch.bags)),
      columns_(columns_of(tables)) {
  BagBatch there = batch;
  const Tensor bounds = upload_bounds(there, stream_);
  for (const BagTable& each : tables) {
    const std::optional<std::int64_t> rows = each.table->options().rows;
    for (std::size_t i = 0; rows && !origin_.is_cuda() && i < each.features.size(); ++i) {
      const std::int64_t* own = &there.feature_bounds[each.features[i]];
      require_ids_below(id_span(batch.ids.slice(0, own[0], own[1])), *rows,
                        each.table->pull_title());
    }
  }
  there.ids = batch.ids.to(stream_);
  if (batch.weights.defined()) there.weights = batch.weights.to(stream_);
  std::int64_t column = 0;
  for (const BagTable& each : tables) {
    add_part(each, there, bounds, column);
    column += std::ssize(each.features) * each.table->options().dim;
  }
}

void GpuBagPass::add_part(const BagTable& table, const BagBatch& batch, const Tensor& bounds,
                          std::int64_t first_column) {
  std::vector<gpu::BagShapes::Feature> features;
  for (const std::size_t feature : table.features) {
    const auto first_bag = static_cast<std::int64_t>(feature) * bags_;
    const std::int64_t* own = &batch.feature_bounds[feature];
    features.push_back(
        {bounds.slice(0, first_bag, first_bag + bags_ + 1), own[0], own[1] - own[0]});
  }
  const Tensor ids = joined(batch.ids, features);
  const Tensor weights = joined(batch.weights, features);
  Part& part =
      parts_.emplace_back(Part{table.table, first_column, std::ssize(features), table.padding});
  part.lookup = table.table->begin_pull(ids);
  // That is another if the table is on another GPU than the ids.
  const Device& stream = part.lookup->on_gpu->stream();
  for (gpu::BagShapes::Feature& each : features) each.bounds = each.bounds.to(stream);
  part.layout =
      gpu::backend().lay_out_bags({.features = features,
                                   .ids = ids.to(stream),
                                   .inverse = part.lookup->on_gpu->batch().inverse,
                                   .weights = weights.defined() ? weights.to(stream) : weights,
                                   .mean = table.mean,
                                   .padding = table.padding});
  if (!batch.offsets.device().is_cuda()) return;
  const std::shared_ptr<detail::Job> job = table.table->job();
  job->late_checks().add(std::make_shared<gpu::Readback>(part.layout.invalid),
                         [count = batch.ids.size()](std::span<const std::int64_t> invalid) {
                           if (invalid[0] != 0) fail_offsets(count);
                         });
  // These wait for the stream in any case.
  if (job->workers() > 1 || !is_on_gpu(table)) job->late_checks().run(true);
}

Tensor GpuBagPass::view_of(const Part& part, const Tensor& all) const {
  const std::int64_t dim = part.table->options().dim;
  Tensor own = all.slice(1, part.first_column, part.first_column + part.features * dim);
  if (part.features == 1) return own;
  const Strides& strides = own.strides();
  return Tensor::borrow(own.address(), {part.features, bags_, dim}, DType::float32,
                        {.strides = Strides{dim * strides[1], strides[0], strides[1]},
                         .owner = std::make_shared<Tensor>(own),
                         .device = own.device()});
}

Tensor GpuBagPass::forward(const Tensor& out) {
  const std::shared_ptr<detail::Job> job = parts_.front().table->job();
  const ps::Span span = job->node().span("pull");
  RecycledVector<detail::JointPull::Part> wanted;
  for (const Part& part : parts_) wanted.push_back({part.table.get(), part.lookup});
  detail::JointPull pull(*job, std::move(wanted));

  const Shape shape = {bags_, columns_};
  if (out.defined() && (out.shape() != shape || out.device() != origin_))
    fail("embedding_bag: expected room for a result of shape {} with the ids", to_string(shape));
  const Tensor result = out.defined() ? out : Tensor::empty(shape, DType::float32, stream_);
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    const Tensor rows = pull.rows_on_gpu(i);
    const Tensor target = view_of(part, result);
    const bool is_direct = part.features == 1 && rows.device() == stream_;
    const Tensor sums = is_direct ? target
                                  : Tensor::empty({part.features * bags_, rows.shape()[1]},
                                                  DType::float32, rows.device());
    gpu::backend().sum_segments({.offsets = part.layout.bounds,
                                 .entries = part.layout.groups.size(),
                                 .rows = part.layout.groups,
                                 .weights = part.layout.factors,
                                 .values = rows,
                                 .out = sums});
    if (!is_direct) target.copy_from(sums.reshape(target.shape()));
  }
  return result.to(origin_);
}

std::vector<HeldGradient> GpuBagPass::backward(const Tensor& gradient) const {
  const Tensor all = checked_gradient(gradient, {bags_, columns_}).to(stream_);
  std::vector<HeldGradient> gradients;
  for (const Part& part : parts_) {
    Tensor own = view_of(part, all).to(part.lookup->on_gpu->stream());
    if (part.features > 1) own = own.reshape({part.features * bags_, part.table->options().dim});
    gradients.push_back(
        {part.table, part.table->sum_on_gpu(
                         part.lookup, {own, part.layout.bags, part.layout.factors, part.padding})});
  }
  return gradients;
}

}  // namespace gradsum::python
