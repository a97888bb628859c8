#include "python/src/held_gradient.h"

#include <utility>
#include <vector>

#include "worker/src/gpu/gpu_table.h"
#include "worker/src/row_list.h"

namespace gradsum::python {
namespace {

HeldGradient held_on_gpu(const TablePointer& table, detail::GpuGradient gradient) {
  table->job()->late_checks().add(gradient.found_peak);
  return {table, {.on_gpu = std::make_shared<detail::GpuGradient>(std::move(gradient))}};
}

/// One wait for all gradients, which also tells of a forward pass that had bad ids or offsets.
void await_gpu(std::span<const HeldGradient> gradients) {
  if (!gradients.empty()) gradients.front().table->job()->late_checks().run(true);
}

}  // namespace

const RowGradient& HeldGradient::on_host() {
  if (!rows.on_gpu) return rows;
  if (!fetched.lookup) {
    rows.on_gpu->lookup->require_below(table->options().rows, table->pull_title());
    fetched = detail::download(*table->job(), *rows.on_gpu, nullptr, table->options());
  }
  return fetched;
}

Tensor HeldGradient::values_on_gpu() const {
  return rows.on_gpu ? rows.on_gpu->exact_sums().values : Tensor();
}

HeldGradient HeldGradient::with_values(const Tensor& values) {
  const Tensor packed = values.astype(DType::float32).contiguous();
  const auto require_size = [&](std::int64_t size) {
    if (packed.size() != size) fail("gradient: expected {} values, got {}", size, packed.size());
  };
  if (rows.on_gpu && packed.device().is_cuda()) {
    const Tensor own = values_on_gpu();
    require_size(own.size());
    return held_on_gpu(table, detail::with_values(*rows.on_gpu, packed.reshape(own.shape())));
  }
  RowGradient changed = on_host();
  require_size(std::ssize(changed.sums));
  changed.sums = detail::share(packed.to(Device()));
  if (!rows.on_gpu) return {table, std::move(changed)};
  return held_on_gpu(table, table->on_gpu()->merge({&changed, 1}));
}

HeldGradient merge(std::span<const HeldGradient> gradients, std::optional<std::int64_t> left_out) {
  const TablePointer& table = gradients.front().table;
  if (table->on_gpu() != nullptr) {
    std::vector<RowGradient> parts;
    for (const HeldGradient& each : gradients) parts.push_back(each.rows);
    return held_on_gpu(table, table->on_gpu()->merge(parts));
  }
  const std::size_t width = table->source().width;
  detail::RowList all;
  for (const HeldGradient& each : gradients) {
    const detail::RowsView rows = {each.rows.lookup->grouping.distinct(), each.rows.sums.span(),
                                   each.rows.counts.span()};
    for (std::size_t i = 0; i < rows.ids.size(); ++i) {
      if (rows.ids[i] != left_out) all.append(rows, i, width);
    }
  }
  RowGradient total = table->sum(table->look_up(all.ids, "backward"), all.values);
  if (!all.counts.empty()) {
    std::vector<std::uint16_t> counts(total.counts.size());
    for (std::size_t i = 0; i < all.counts.size(); ++i) {
      std::uint16_t& count = counts[total.lookup->grouping.inverse()[i]];
      count = detail::add_counts(count, all.counts[i]);
    }
    total.counts = ps::Array(std::move(counts));
  }
  return {table, std::move(total)};
}

void check_all(std::span<const HeldGradient> gradients) {
  await_gpu(gradients);
  for (const HeldGradient& each : gradients) each.table->require_in_range(each.rows);
}

void push_all(std::span<const HeldGradient> gradients) {
  await_gpu(gradients);
  for (const HeldGradient& each : gradients) each.table->prepare_push(each.rows);
  for (const HeldGradient& each : gradients) {
    const ps::Span span = each.table->job()->node().span("push", each.table->name());
    each.table->finish_push(each.rows);
  }
}

}  // namespace gradsum::python
