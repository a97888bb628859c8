#include "ps/src/tables/push_sum.h"

#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <cmath>

#include "core/src/fail.h"
#include "kernels/src/cpu/rows.h"

namespace gradsum::ps {
namespace {

/// Divides the sum by the divisor. Where it has overflowed, which is rare, `add_terms` adds the
/// same terms to zeroed doubles.
template <class AddTerms>
void finish_sum(const Pushes& pushes, std::span<float> sum, const AddTerms& add_terms) {
  if (pushes.divisor > 1) {
    const auto divisor = static_cast<float>(pushes.divisor);
    for (float& value : sum) value /= divisor;
  }
  if (cpu::all_finite(sum)) return;
  // Finite elements keep their bits, or they would depend on which rows share their shard.
  std::vector<double> wide(sum.size());
  add_terms(wide);
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (!std::isfinite(sum[i])) sum[i] = static_cast<float>(wide[i] / pushes.divisor);
  }
  if (!cpu::all_finite(sum))
    fail("the workers' gradients for {} add up to infinity in float32", pushes.title);
}

}  // namespace

std::span<float> PushSum::allocate(std::size_t floats) {
  memory_ = context_.buffers.allocate(floats * sizeof(float));
  return {reinterpret_cast<float*>(memory_.get()), floats};
}

RowGradients PushSum::of_rows(const Pushes& pushes, const TableOptions& table) {
  if (const Update& only = *pushes.updates[0]; pushes.updates.size() == 1 && pushes.divisor == 1) {
    return {only.ids.span(), only.gradients.data(), only.counts.span()};
  }
  ids_.clear();
  for (const Update* update : pushes.updates)
    ids_.insert(ids_.end(), update->ids.span().begin(), update->ids.span().end());
  grouping_.build(ids_);
  const auto for_each_push = [&](const auto& visit) {
    std::size_t offset = 0;
    for (const Update* update : pushes.updates) {
      visit(*update, grouping_.inverse().subspan(offset, update->ids.size()));
      offset += update->ids.size();
    }
  };

  const auto width = static_cast<std::size_t>(table.dim);
  const std::span<float> sum = allocate(grouping_.distinct().size() * width);
  // -0 + x is x for every x, so a row that one worker pushed gets the bits of the path above.
  std::ranges::fill(sum, -0.0F);
  counts_.assign(table.min_count > 1 ? grouping_.distinct().size() : 0, 0);
  for_each_push([&](const Update& update, std::span<const std::uint32_t> targets) {
    cpu::add_rows(update.gradients.data(), targets, width, sum.data(), context_.pool);
    for (std::size_t i = 0; !counts_.empty() && i < targets.size(); ++i) {
      const int more = update.counts.size() == 0 ? 1 : update.counts.data()[i];
      counts_[targets[i]] =
          static_cast<std::uint16_t>(std::min(counts_[targets[i]] + more, UINT16_MAX));
    }
  });
  finish_sum(pushes, sum, [&](std::span<double> wide) {
    for_each_push([&](const Update& update, std::span<const std::uint32_t> targets) {
      for (std::size_t i = 0; i < targets.size() * width; ++i)
        wide[targets[i / width] * width + i % width] += update.gradients.data()[i];
    });
  });
  return {grouping_.distinct(), sum.data(), counts_};
}

const float* PushSum::of_elements(const Pushes& pushes, std::size_t count) {
  if (pushes.updates.size() == 1 && pushes.divisor == 1) return pushes.updates[0]->gradients.data();
  const Shape shape = {static_cast<std::int64_t>(count)};
  std::vector<Gradient> terms;
  terms.reserve(pushes.updates.size());
  for (const Update* update : pushes.updates)
    terms.emplace_back(Tensor::borrow(update->gradients.data(), shape));
  const std::span<float> sum = allocate(count);
  add_n(terms, {.out = Tensor::borrow(sum.data(), shape), .pool = context_.pool});
  finish_sum(pushes, sum, [&](std::span<double> wide) {
    for (const Update* update : pushes.updates) {
      for (std::size_t i = 0; i < count; ++i) wide[i] += update->gradients.data()[i];
    }
  });
  return sum.data();
}

}  // namespace gradsum::ps
