#include "python/src/layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/src/fail.h"
#include "core/src/ids.h"
#include "kernels/src/cpu/segment_sum.h"
#include "ps/src/storage/first_values.h"
#include "worker/src/job.h"

namespace gradsum::python {
namespace {

const std::byte* const* as_byte_rows(std::span<const float* const> rows) {
  return reinterpret_cast<const std::byte* const*>(rows.data());
}

const std::byte* as_weights(const std::vector<float>& factors) {
  return factors.empty() ? nullptr : reinterpret_cast<const std::byte*>(factors.data());
}

}  // namespace

std::vector<std::int64_t> bounds_of(const BagBatch& batch) {
  const std::size_t bags = batch.features * batch.bags;
  const std::int64_t ids = batch.ids.size();
  std::vector<std::int64_t> bounds(bags + 1, ids);
  if (!batch.offsets.defined()) {
    for (std::size_t bag = 0; bag < bags; ++bag)
      bounds[bag] = static_cast<std::int64_t>(bag * (ids / bags));
    return bounds;
  }
  std::ranges::copy(id_span(batch.offsets), bounds.begin());
  if (bags > 0 && (bounds.front() != 0 || bounds.back() > ids || !std::ranges::is_sorted(bounds)))
    fail_offsets(ids);
  return bounds;
}

EmbeddingPass::EmbeddingPass(TablePointer table, const Tensor& ids,
                             std::optional<std::int64_t> padding)
    : table_(std::move(table)), pulled_(table_->pull(ids)), padding_(padding) {}

Tensor EmbeddingPass::forward(const Tensor& out) {
  return std::exchange(pulled_.rows, nullptr)->get(out);
}

HeldGradient EmbeddingPass::backward(const Tensor& gradient) const {
  HeldGradient all = {table_, table_->sum(pulled_.lookup, gradient, padding_)};
  const bool is_padded = padding_ && !pulled_.lookup->on_gpu &&
                         std::ranges::count(pulled_.lookup->grouping.distinct(), *padding_) > 0;
  return is_padded ? merge({&all, 1}, padding_) : all;
}

bool is_first_value(const TableOptions& table, std::int64_t id, std::span<const float> row) {
  std::vector<float> first(row.size());
  ps::FirstValues(table.init, table.seed, table.name).fill(id, first);
  const bool is_exact = table.wire == DType::float32 && table.storage == DType::float32;
  return std::ranges::equal(row, first, [&](float pulled, float value) {
    // Room for two roundings to 16 bits, and for float16's smallest step.
    return std::abs(pulled - value) <= (is_exact ? 0 : std::abs(value) / 64 + 0x1p-24F);
  });
}

BagBatch checked_bags(std::span<const BagTable> tables, BagBatch batch) {
  if (tables.empty()) fail("embedding_bag: expected at least one table, got none");
  for (const BagTable& each : tables) {
    if (each.features.empty()) fail("embedding_bag: expected a feature for each table");
    for (const std::size_t feature : each.features) {
      if (feature >= batch.features)
        fail("embedding_bag: expected a feature below {}, got {}", batch.features, feature);
    }
  }
  batch.ids = widen_ids(batch.ids, "embedding_bag").reshape({batch.ids.size()});
  Grouping::require_count(static_cast<std::size_t>(batch.ids.size()));
  if (batch.offsets.defined()) {
    batch.offsets = widen_ids(batch.offsets, "embedding_bag").reshape({batch.offsets.size()});
    const auto bags = static_cast<std::int64_t>(batch.features * batch.bags);
    if (batch.offsets.size() != bags && batch.offsets.size() != bags + 1)
      fail("embedding_bag: expected offsets for {} bags, got {}", bags, batch.offsets.size());
  }
  if (batch.weights.defined()) {
    if (batch.weights.size() != batch.ids.size())
      fail("embedding_bag: expected a weight for each of {} ids, got {}", batch.ids.size(),
           batch.weights.size());
    batch.weights = batch.weights.astype(DType::float32).reshape({batch.ids.size()});
  }
  return batch;
}

std::int64_t columns_of(std::span<const BagTable> tables) {
  std::int64_t columns = 0;
  for (const BagTable& each : tables)
    columns += std::ssize(each.features) * each.table->options().dim;
  return columns;
}

void fail_offsets(std::int64_t ids) {
  fail("embedding_bag: expected offsets that rise from 0 to at most {}, the number of ids", ids);
}

Tensor checked_gradient(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() != shape) {
    fail("embedding_bag: expected a gradient of shape {}, got {}", to_string(shape),
         to_string(gradient.shape()));
  }
  return gradient.astype(DType::float32);
}

BagPass::BagPass(std::span<const BagTable> tables, const BagBatch& batch)
    : bags_(static_cast<std::int64_t>(batch.bags)), columns_(columns_of(tables)) {
  const std::vector<std::int64_t> bounds = bounds_of(batch);
  std::vector<std::int64_t> ids;
  std::int64_t column = 0;
  parts_.reserve(tables.size());
  for (const BagTable& each : tables) {
    add_part(each, batch, bounds, column, ids);
    column += std::ssize(each.features) * each.table->options().dim;
  }
}

void BagPass::add_part(const BagTable& table, const BagBatch& batch,
                       std::span<const std::int64_t> bounds, std::int64_t first_column,
                       std::vector<std::int64_t>& ids) {
  const std::span<const std::int64_t> all = id_span(batch.ids);
  const float* weights = batch.weights.defined() ? batch.weights.data<const float>() : nullptr;
  Part& part = parts_.emplace_back(Part{table.table});
  part.bounds.reserve(table.features.size() * batch.bags + 1);
  part.targets.reserve(table.features.size() * batch.bags);
  part.bounds.push_back(0);
  ids.clear();
  std::int64_t column = first_column;
  for (const std::size_t feature : table.features) {
    const std::span<const std::int64_t> own = bounds.subspan(feature * batch.bags, batch.bags + 1);
    for (std::size_t bag = 0; bag < batch.bags; ++bag) {
      for (std::int64_t i = own[bag]; i < own[bag + 1]; ++i) {
        if (all[i] == table.padding) continue;
        ids.push_back(all[i]);
        if (weights != nullptr) part.factors.push_back(weights[i]);
      }
      if (ids.size() == part.bounds.back()) {
        has_empty_bags_ = true;
        continue;
      }
      part.bounds.push_back(static_cast<std::uint32_t>(ids.size()));
      part.targets.push_back(static_cast<std::int64_t>(bag) * columns_ + column);
    }
    column += table.table->options().dim;
  }
  if (table.mean && ids.size() > part.targets.size()) {
    part.factors.resize(ids.size(), 1);
    for (std::size_t bag = 0; bag < part.targets.size(); ++bag) {
      const auto size = static_cast<float>(part.bounds[bag + 1] - part.bounds[bag]);
      for (std::uint32_t i = part.bounds[bag]; i < part.bounds[bag + 1]; ++i)
        part.factors[i] /= size;
    }
  }
  part.lookup = table.table->begin_pull(ids);
}

Tensor BagPass::forward() {
  const std::shared_ptr<detail::Job> job = parts_.front().table->job();
  const ps::Span span = job->node().span("pull");
  RecycledVector<detail::JointPull::Part> wanted;
  wanted.reserve(parts_.size());
  for (const Part& part : parts_) wanted.push_back({part.table.get(), part.lookup});
  detail::JointPull pull(*job, std::move(wanted));

  Tensor out = job->allocate({bags_, columns_});
  if (has_empty_bags_) std::fill_n(out.data<float>(), out.size(), 0.0F);
  std::vector<const float*> rows;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    const std::span<const float*> distinct = pull.rows(i);
    const std::span<const std::uint32_t> inverse = part.lookup->grouping.inverse();
    // The kernel finds a factor by its row's position, so with factors each id needs its own.
    std::vector<std::uint32_t> positions(part.factors.size());
    std::iota(positions.begin(), positions.end(), 0U);
    rows.resize(positions.size());
    for (std::size_t at = 0; at < rows.size(); ++at) rows[at] = distinct[inverse[at]];
    const bool has_factors = !part.factors.empty();
    cpu::sum_segments(
        {.width = part.table->source().width,
         .segments = {part.bounds,
                      has_factors ? std::span<const std::uint32_t>(positions) : inverse},
         .rows = as_byte_rows(has_factors ? std::span(rows) : distinct),
         .weights = as_weights(part.factors),
         .out = reinterpret_cast<std::byte*>(out.data<float>()),
         .out_stride_bytes = sizeof(float),
         .targets = part.targets.data()},
        &job->pool());
  }
  return out;
}

std::vector<HeldGradient> BagPass::backward(const Tensor& gradient) const {
  const std::shared_ptr<detail::Job> job = parts_.front().table->job();
  const Tensor packed = checked_gradient(gradient, {bags_, columns_}).contiguous();
  const auto* first = packed.data<const float>();
  std::vector<HeldGradient> gradients;
  gradients.reserve(parts_.size());
  std::vector<const float*> rows;
  for (const Part& part : parts_) {
    rows.resize(part.bounds.back());
    for (std::size_t bag = 0; bag < part.targets.size(); ++bag) {
      for (std::uint32_t i = part.bounds[bag]; i < part.bounds[bag + 1]; ++i)
        rows[i] = first + part.targets[bag];
    }
    Grouping& grouping = part.lookup->grouping;
    const TableOptions& options = part.table->options();
    const Tensor sums = job->allocate_outgoing({std::ssize(grouping.distinct()), options.dim});
    cpu::sum_segments(
        {.width = part.table->source().width,
         .segments = grouping.segments(),
         .rows = as_byte_rows(rows),
         .weights = as_weights(part.factors),
         .out = reinterpret_cast<std::byte*>(sums.data<float>()),
         .out_stride_bytes = static_cast<std::ptrdiff_t>(options.dim * sizeof(float))},
        &job->pool());
    gradients.push_back({part.table, {part.lookup, detail::share(sums)}});
    if (options.min_count > 1) gradients.back().rows.counts = part.lookup->counts(job->buffers());
  }
  return gradients;
}

}  // namespace gradsum::python
