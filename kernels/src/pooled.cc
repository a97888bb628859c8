#include <gradsum/kernels/elementwise.h>
#include <gradsum/kernels/pooled.h>

#include <algorithm>
#include <string_view>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "kernels/src/grouping.h"
#include "kernels/src/results.h"

namespace gradsum {
namespace {

void require_indices(const Tensor& indices, std::string_view operation, std::string_view role) {
  require_defined(indices, operation, role);
  if (indices.rank() != 1 || !is_integer(indices.dtype())) {
    fail("{}: expected {} to be int32 or int64 with one axis, got {} of shape {}", operation, role,
         to_string(indices.dtype()), to_string(indices.shape()));
  }
}

/// The offsets, followed by `id_count`, on the host.
Tensor checked_bounds(const Tensor& offsets, std::int64_t id_count, std::string_view operation) {
  const std::int64_t bags = offsets.size();
  Tensor bounds = new_result({bags + 1}, DType::int64);
  bounds.slice(0, 0, bags).copy_from(offsets);
  auto* bound = bounds.data<std::int64_t>();
  bound[bags] = id_count;
  if (bags == 0 && id_count > 0) {
    fail("{}: expected offsets for {} ids, got none", operation, id_count);
  }
  if (bound[0] != 0) fail("{}: expected the first offset to be 0, got {}", operation, bound[0]);
  for (std::int64_t bag = 1; bag < bags; ++bag) {
    if (bound[bag] < bound[bag - 1] || bound[bag] > id_count) {
      fail("{}: expected offset {} to be in [{}, {}], got {}", operation, bag, bound[bag - 1],
           id_count, bound[bag]);
    }
  }
  return bounds;
}

struct CheckedBags : PackedBags {
  Tensor host_bounds;
};

CheckedBags checked_bags(const Bags& bags, DType dtype, const Device& device,
                         std::optional<std::int64_t> rows, std::string_view operation) {
  require_indices(bags.ids, operation, "the ids");
  require_indices(bags.offsets, operation, "the offsets");
  if (static_cast<std::size_t>(bags.ids.size()) > Grouping::ids_max) {
    fail("{}: expected at most {} ids, got {}", operation, Grouping::ids_max, bags.ids.size());
  }
  const Tensor& weights = bags.weights;
  require_on(device, bags.ids, operation, "the ids");
  require_on(device, weights, operation, "the weights");
  if (weights.defined() && (weights.shape() != bags.ids.shape() || weights.dtype() != dtype)) {
    fail("{}: expected the weights to be {} of shape {}, got {} of shape {}", operation,
         to_string(dtype), to_string(bags.ids.shape()), to_string(weights.dtype()),
         to_string(weights.shape()));
  }
  const Tensor ids = bags.ids.astype(DType::int64).contiguous();
  if (rows) backend(device).require_ids_below(ids, *rows, operation);
  const Tensor bounds = checked_bounds(bags.offsets, ids.size(), operation);
  return {{ids, bounds.to(device),
           weights.defined() ? weights.astype(sum_dtype(dtype)).contiguous() : Tensor(), rows},
          bounds};
}

/// What a mean divides by, to broadcast against `sums`, which has a row for each bag.
Tensor divisors(const CheckedBags& bags, const Tensor& sums) {
  Shape shape = {sums.shape()[0]};
  while (shape.rank() < sums.rank()) shape.push_back(1);
  const Tensor sizes = new_result(shape, DType::int64);
  const std::span<const std::int64_t> bounds = id_span(bags.host_bounds);
  std::ranges::transform(
      bounds, bounds.subspan(1), sizes.data<std::int64_t>(),
      [](std::int64_t begin, std::int64_t end) { return std::max<std::int64_t>(end - begin, 1); });
  return sizes.astype(sums.dtype()).to(sums.device());
}

}  // namespace

Tensor pooled_lookup(const Tensor& table, const Bags& bags, const KernelOptions& options) {
  constexpr std::string_view operation = "pooled_lookup";
  require_defined(table, operation, "the table");
  if (table.rank() == 0) fail("{}: expected a table with rows, got shape ()", operation);
  const DType dtype = table.dtype();
  const CheckedBags packed = checked_bags(bags, dtype, table.device(), table.shape()[0], operation);
  Shape shape = table.shape();
  shape[0] = bags.offsets.size();
  Tensor out = output_for(options, shape, dtype, table.device(), operation);

  const bool mean = bags.pooling == Pooling::mean;
  const bool direct = !options.accumulate && !(mean && is_half(dtype)) && out.is_contiguous() &&
                      !may_overlap(out, table) && !may_overlap(out, packed.ids) &&
                      !may_overlap(out, packed.weights);
  const Tensor sums = direct ? out : new_result(shape, sum_dtype(dtype), table.device());
  const KernelOptions in_place{.out = sums, .pool = options.pool};
  backend(table.device()).sum_bags(table, packed, sums, options.pool);
  if (mean) divide(sums, divisors(packed, sums), in_place);
  if (options.accumulate) add(out.astype(sums.dtype()), sums, in_place);
  out.copy_from(sums);
  return out;
}

IndexedSlices pooled_lookup_backward(const Tensor& gradient, const Bags& bags,
                                     std::optional<std::int64_t> rows, ThreadPool* pool) {
  constexpr std::string_view operation = "pooled_lookup_backward";
  require_defined(gradient, operation, "the gradient");
  if (rows && *rows < 0) fail("{}: expected 0 or more rows, got {}", operation, *rows);
  const DType dtype = gradient.dtype();
  const CheckedBags packed = checked_bags(bags, dtype, gradient.device(), rows, operation);
  if (gradient.rank() == 0 || gradient.shape()[0] != bags.offsets.size()) {
    fail("{}: expected a row of the gradient for each of {} bags, got shape {}", operation,
         bags.offsets.size(), to_string(gradient.shape()));
  }

  Tensor shares = gradient;
  if (bags.pooling == Pooling::mean) {
    if (is_integer(dtype)) {
      fail("{}: expected a floating-point or complex dtype for a mean, got {}", operation,
           to_string(dtype));
    }
    shares = gradient.astype(sum_dtype(dtype));
    shares = divide(shares, divisors(packed, shares), {.pool = pool});
  }
  const IndexedSlices sums = backend(gradient.device()).sum_bags_by_id(shares, packed, pool);
  return {sums.ids(), sums.values().astype(dtype), rows};
}

}  // namespace gradsum
