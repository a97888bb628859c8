// Deduplication for a training step. The ids are sorted by the bits that the table's height needs,
// and then, stably, by their shards.

#include <algorithm>
#include <bit>

#include "core/src/gpu/atomics.h"
#include "core/src/gpu/launch_rows.h"
#include "core/src/half.h"
#include "core/src/hash.h"
#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"
#include "kernels/src/gpu/library.h"
#include "kernels/src/grouping.h"

namespace gradsum::gpu {
namespace {

/// The fewest bits that tell the numbers below `count` apart, and at least 1.
int bits_for(std::int64_t count) {
  return static_cast<int>(
      std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(count, 2) - 1)));
}

/// The ids with their positions.
Pairs sorted_ids(const Tensor& ids, std::optional<std::int64_t> rows, int shards) {
  const Device& device = ids.device();
  const Tensor unsorted = Tensor::empty({ids.size()}, DType::int32, device);
  auto* numbers = pointer_to<std::int32_t>(unsorted);
  launch(device, ids.size(),
         [=] GRADSUM_KERNEL(std::int64_t i) { numbers[i] = static_cast<std::int32_t>(i); });
  Pairs pairs = sort_pairs({ids, unsorted}, rows ? bits_for(*rows) : 64);
  if (shards == 1) return pairs;

  auto* sorted = pointer_to<std::int64_t>(pairs.keys);
  launch(device, ids.size(),
         [=] GRADSUM_KERNEL(std::int64_t i) { numbers[i] = shard_of(sorted[i], shards); });
  pairs.values = sort_pairs({unsorted, pairs.values}, bits_for(shards)).values;
  const auto* given = pointer_to<std::int64_t>(ids);
  const auto* positions = pointer_to<std::int32_t>(pairs.values);
  launch(device, ids.size(),
         [=] GRADSUM_KERNEL(std::int64_t i) { sorted[i] = given[positions[i]]; });
  return pairs;
}

template <int lanes>
void raise_peak(const Tensor& values, const Tensor& count, std::uint64_t* peak) {
  const std::int64_t width = values.shape()[1];
  const std::byte* first = values.address();
  launch_rows(values.device(), RowCount(values.shape()[0], count), width / lanes,
              [=] GRADSUM_KERNEL(std::int64_t row, std::int64_t lane) {
                std::uint32_t largest = 0;
                for (const float value : load<float, lanes>(first, row * width + lane * lanes))
                  largest = std::max(largest, bits_of(value) & 0x7fffffffU);
                // Of rows with one magnitude the first is named, so that later ones need not write.
                raise_to(peak, std::uint64_t{largest} << 32 | ~static_cast<std::uint32_t>(row));
              });
}

}  // namespace

Batch make_batch(const Tensor& ids, std::optional<std::int64_t> rows, int shards) {
  const Device& device = ids.device();
  const std::int64_t count = ids.size();
  Grouping::require_count(static_cast<std::size_t>(count));
  const auto flat = [&](std::int64_t size, DType dtype) {
    return Tensor::empty({size}, dtype, device);
  };
  Batch batch = {flat(count, DType::int64), flat(count, DType::int64),
                 flat(count + 1, DType::int64), flat(0, DType::int32),
                 Tensor::zeros({shards + 2}, DType::int64, device)};
  if (count == 0) return batch;

  const Pairs pairs = sorted_ids(ids.reshape({count}), rows, shards);
  batch.positions = pairs.values;
  const auto* sorted = pointer_to<std::int64_t>(pairs.keys);
  const Tensor starts = flat(count, DType::int32);
  auto* begun = pointer_to<std::int32_t>(starts);
  launch(device, count, [=] GRADSUM_KERNEL(std::int64_t i) {
    begun[i] = i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0;
  });
  inclusive_sum(starts);

  const auto* positions = pointer_to<std::int32_t>(batch.positions);
  auto* distinct = pointer_to<std::int64_t>(batch.distinct);
  auto* inverse = pointer_to<std::int64_t>(batch.inverse);
  auto* offsets = pointer_to<std::int64_t>(batch.offsets);
  auto* largest = pointer_to<std::uint64_t>(batch.facts);
  auto* firsts = pointer_to<std::int64_t>(batch.facts) + 1;
  launch(device, count, [=] GRADSUM_KERNEL(std::int64_t i) {
    const std::int64_t id = sorted[i];
    const std::int64_t group = begun[i] - 1;
    const bool is_last = i == count - 1;
    inverse[positions[i]] = group;
    if (i == 0) offsets[0] = 0;
    if (!is_last && sorted[i + 1] == id) return;
    distinct[group] = id;
    offsets[group + 1] = i + 1;
    if (is_last || static_cast<std::uint64_t>(sorted[i + 1]) < static_cast<std::uint64_t>(id))
      raise_to(largest, static_cast<std::uint64_t>(id));
    if (shards == 1 && !is_last) return;
    const int next = is_last ? shards : shard_of(sorted[i + 1], shards);
    for (int shard = shard_of(id, shards) + 1; shard <= next; ++shard) firsts[shard] = group + 1;
  });
  return batch;
}

Tensor count_ids(const Batch& batch, const Tensor& sums, const Tensor& rows,
                 std::optional<std::int64_t> padding) {
  const Device& device = sums.device();
  const std::int64_t width = sums.shape()[1];
  Tensor result = Tensor::empty({sums.shape()[0]}, DType::int32, device);
  auto* counts = pointer_to<std::int32_t>(result);
  auto* values = pointer_to<float>(sums);
  const auto* distinct = pointer_to<std::int64_t>(batch.distinct);
  const auto* offsets = pointer_to<std::int64_t>(batch.offsets);
  const bool is_padded = padding.has_value();
  const std::int64_t pad = padding.value_or(0);
  launch_rows(device, RowCount(result.size(), batch.count()), 1,
              [=] GRADSUM_KERNEL(std::int64_t group, std::int64_t /*lane*/) {
                counts[group] = static_cast<std::int32_t>(offsets[group + 1] - offsets[group]);
                if (!is_padded || distinct[group] != pad) return;
                counts[group] = 0;
                for (std::int64_t i = 0; i < width; ++i) values[group * width + i] = -0.0F;
              });
  if (!rows.defined()) return result;
  const auto* row_of = pointer_to<std::int64_t>(rows);
  const auto* inverse = pointer_to<std::int64_t>(batch.inverse);
  launch(device, rows.size(), [=] GRADSUM_KERNEL(std::int64_t i) {
    if (row_of[i] < 0 && !(is_padded && distinct[inverse[i]] == pad))
      fetch_add(counts + inverse[i], -1);
  });
  return result;
}

Tensor add_counts(const Batch& batch, const Tensor& counts) {
  Tensor result = Tensor::empty(counts.shape(), DType::int32, counts.device());
  auto* totals = pointer_to<std::int32_t>(result);
  const auto* terms = pointer_to<std::int32_t>(counts);
  const auto* offsets = pointer_to<std::int64_t>(batch.offsets);
  const auto* positions = pointer_to<std::int32_t>(batch.positions);
  launch_rows(counts.device(), RowCount(counts.size(), batch.count()), 1,
              [=] GRADSUM_KERNEL(std::int64_t group, std::int64_t /*lane*/) {
                std::int64_t total = 0;
                for (std::int64_t i = offsets[group]; i < offsets[group + 1]; ++i)
                  total += terms[positions[i]];
                totals[group] = static_cast<std::int32_t>(total < INT32_MAX ? total : INT32_MAX);
              });
  return result;
}

Tensor find_peak(const Tensor& values, const Tensor& count) {
  Tensor peak = Tensor::zeros({1}, DType::int64, values.device());
  constexpr int lanes = pack_lanes<float>;
  (Rows(values).has_packs(lanes) ? raise_peak<lanes>
                                 : raise_peak<1>)(values, count, pointer_to<std::uint64_t>(peak));
  return peak;
}

}  // namespace gradsum::gpu
