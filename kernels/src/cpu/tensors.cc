#include "kernels/src/cpu/tensors.h"

#include <gradsum/kernels/elementwise.h>

#include <algorithm>
#include <complex>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "core/src/dtypes.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/cpu/copy.h"
#include "kernels/src/cpu/dense_sum.h"
#include "kernels/src/cpu/rows.h"
#include "kernels/src/cpu/scatter_sum.h"
#include "kernels/src/cpu/segment_sum.h"
#include "kernels/src/grouping.h"
#include "kernels/src/results.h"

namespace gradsum::cpu {
namespace {

/// Fresh pages would cost as much as the grouping itself, so each thread keeps the memory of its
/// last batch, unless that was large.
class ScratchGrouping {
 public:
  ScratchGrouping() : grouping_(std::move(kept())) {}
  ~ScratchGrouping() {
    if (grouping_.inverse().size() <= kept_ids_max) kept() = std::move(grouping_);
  }
  ScratchGrouping(const ScratchGrouping&) = delete;
  ScratchGrouping& operator=(const ScratchGrouping&) = delete;

  Grouping& operator*() { return grouping_; }
  Grouping* operator->() { return &grouping_; }

  /// Groups `ids` in ascending order, and returns the distinct ones.
  Tensor sort(const Tensor& ids) {
    grouping_.build_sorted(id_span(ids));
    Tensor distinct = new_result({std::ssize(grouping_.distinct())}, DType::int64);
    std::ranges::copy(grouping_.distinct(), distinct.data<std::int64_t>());
    return distinct;
  }

 private:
  static constexpr std::size_t kept_ids_max = std::size_t{1} << 19;

  static Grouping& kept() {
    thread_local Grouping grouping;
    return grouping;
  }

  Grouping grouping_;
};

std::size_t real_count(const Shape& shape, DType dtype) {
  return static_cast<std::size_t>(shape.elements()) * (is_complex(dtype) ? 2 : 1);
}

std::size_t row_bytes(const Tensor& table) {
  return static_cast<std::size_t>(axes(table.shape(), 1, table.rank()).elements()) *
         element_bytes(table.dtype());
}

std::ptrdiff_t row_stride_bytes(const Tensor& table) {
  return table.strides()[0] * static_cast<std::ptrdiff_t>(element_bytes(table.dtype()));
}

Tensor row_of(const Tensor& table, std::int64_t row) { return table.slice(0, row, row + 1); }

/// `table` has elements.
bool has_contiguous_rows(const Tensor& table) { return row_of(table, 0).is_contiguous(); }

/// Row i of `packed` = row ids[i] of `table`, whatever the table's strides.
void pack_rows(const Tensor& table, std::span<const std::int64_t> ids, const Tensor& packed) {
  std::int64_t row = 0;
  for (const std::int64_t id : ids) row_of(packed, row++).copy_from(row_of(table, id));
}

Tensor empty_rows(std::size_t count, const Shape& row_shape, DType dtype) {
  return new_result(join({static_cast<std::int64_t>(count)}, row_shape), dtype);
}

/// The sum of groups of rows of `dtype` into the rows of `out`, but for where the values are.
SegmentSum sum_into(const Tensor& out, DType dtype, Segments segments) {
  return {.dtype = real_dtype(dtype),
          .width = real_count(axes(out.shape(), 1, out.rank()), dtype),
          .segments = segments,
          .out = out.address(),
          .out_stride_bytes = row_stride_bytes(out),
          .unrounded = out.dtype() != dtype};
}

Tensor joined_ids(std::span<const IndexedSlices> inputs) {
  if (inputs.size() == 1) return inputs.front().ids().contiguous();
  std::int64_t count = 0;
  for (const IndexedSlices& input : inputs) count += input.ids().size();
  Tensor ids = new_result({count}, DType::int64);
  auto* next = ids.data<std::int64_t>();
  for (const IndexedSlices& input : inputs) {
    const Tensor part = input.ids().contiguous();
    next = std::ranges::copy(id_span(part), next).out;
  }
  return ids;
}

/// Uninitialised elements, in memory that is reused from call to call.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : memory_(empty_rows((count * sizeof(T) + 7) / 8, {}, DType::int64)), count_(count) {}

  std::span<T> span() const { return {reinterpret_cast<T*>(memory_.address()), count_}; }

 private:
  Tensor memory_;
  std::size_t count_;
};

/// Runs `sum`, which overwrites the contiguous `out`, with `weights` if there are any. The loops
/// are real, so with complex weights x + iy it is the sum weighted by x, plus i times that by y.
void sum_weighted(SegmentSum sum, const Tensor& weights, bool conjugate, const Tensor& out,
                  ThreadPool* pool) {
  if (!weights.defined() || !is_complex(weights.dtype())) {
    sum.weights = weights.address();
    sum_segments(sum, pool);
    return;
  }
  const Tensor parts =
      Tensor::borrow(weights.address(), {weights.size(), 2}, sum.dtype, {}).transpose().clone();
  sum.weights = parts.address();
  sum_segments(sum, pool);
  const Tensor by_imaginary = Tensor::zeros(out.shape(), out.dtype());
  sum.weights = row_of(parts, 1).address();
  sum.out = by_imaginary.address();
  sum_segments(sum, pool);
  const std::complex<double> unit(0, conjugate ? -1 : 1);
  multiply(by_imaginary, Tensor::borrow(&unit, {}).astype(out.dtype()), {out, true, pool});
}

}  // namespace

IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding, const Tensor& inverse,
                    ThreadPool* pool) {
  const IndexedSlices& first = inputs.front();
  ScratchGrouping grouping;
  const Tensor ids = grouping.sort(joined_ids(inputs));
  const std::size_t groups = grouping->distinct().size();
  if (inverse.defined()) std::ranges::copy(grouping->inverse(), inverse.data<std::int64_t>());

  const DType dtype = first.values().dtype();
  const Tensor sums =
      empty_rows(groups, first.row_shape(), rounding == Rounding::none ? sum_dtype(dtype) : dtype);
  std::vector<Tensor> values;
  for (const IndexedSlices& input : inputs) values.push_back(input.values().contiguous());
  const std::size_t width = real_count(first.row_shape(), dtype);
  if (inputs.size() == 1 && dtype == DType::float32 && scatter_pays(*grouping, width, pool)) {
    scatter_sum(values.front().data<const float>(), *grouping, width, sums.data<float>());
    return {ids, sums, first.rows()};
  }
  SegmentSum sum = sum_into(sums, dtype, grouping->segments());
  sum.values = values.front().address();
  std::vector<const std::byte*> rows;
  if (inputs.size() > 1) {
    rows.reserve(grouping->inverse().size());
    const std::size_t bytes = sum.width * element_bytes(sum.dtype);
    for (const Tensor& part : values) {
      const std::byte* end = part.address() + size_bytes(part);
      for (const std::byte* row = part.address(); row != end; row += bytes) rows.push_back(row);
    }
    sum.rows = rows.data();
  }
  sum_segments(sum, pool);
  return {ids, sums, first.rows()};
}

void oneside_add(const IndexedSlices& slices, const Tensor& dense, ThreadPool* pool) {
  if (slices.values().size() == 0) return;
  const Tensor values =
      may_overlap(slices.values(), dense) ? slices.values().clone() : slices.values().contiguous();
  ScratchGrouping grouping;
  grouping->build(id_span(slices.ids().contiguous()));
  const std::span<const std::int64_t> ids = grouping->distinct();

  // The scatter needs a second pass over the distinct rows, so they must be the fewer.
  const std::size_t width = real_count(slices.row_shape(), dense.dtype());
  if (dense.dtype() == DType::float32 && dense.is_contiguous() &&
      std::in_range<std::uint32_t>(dense.shape()[0]) &&
      2 * ids.size() <= grouping->inverse().size() && scatter_pays(*grouping, width, pool)) {
    const Tensor sums = empty_rows(ids.size(), slices.row_shape(), DType::float32);
    scatter_sum(values.data<const float>(), *grouping, width, sums.data<float>());
    const Scratch<std::uint32_t> targets(ids.size());
    std::ranges::copy(ids, targets.span().begin());
    add_rows(sums.data<float>(), targets.span(), width, dense.data<float>(), pool);
    return;
  }
  const bool in_place = has_contiguous_rows(dense);
  const Tensor out = in_place ? dense : empty_rows(ids.size(), slices.row_shape(), dense.dtype());
  if (!in_place) pack_rows(dense, ids, out);
  SegmentSum sum = sum_into(out, dense.dtype(), grouping->segments());
  sum.values = values.address();
  sum.targets = in_place ? ids.data() : nullptr;
  sum.accumulate = true;
  sum_segments(sum, pool);
  if (in_place) return;
  std::int64_t row = 0;
  for (const std::int64_t id : ids) row_of(dense, id).copy_from(row_of(out, row++));
}

void gather(const Tensor& table, const Tensor& ids, const Tensor& out, ThreadPool* pool) {
  if (out.size() == 0) return;
  if (has_contiguous_rows(table)) {
    gather_table(table.address(), row_stride_bytes(table), id_span(ids), row_bytes(table),
                 out.address(), pool);
  } else {
    Shape flat = table.shape();
    flat[0] = ids.size();
    pack_rows(table, id_span(ids), out.reshape(flat));
  }
}

void add_n(std::span<const Gradient> inputs, const Tensor& out, ThreadPool* pool) {
  if (out.size() == 0) return;
  const Tensor packed = out.is_contiguous() ? out : new_result(out.shape(), out.dtype());
  std::vector<Tensor> held;
  std::vector<Term> terms;
  std::size_t width = 0;
  for (const Gradient& input : inputs) {
    if (const auto* dense = std::get_if<Tensor>(&input)) {
      const bool shifted = may_overlap(*dense, packed) && !same_elements(*dense, packed);
      terms.push_back(
          {held.emplace_back(shifted ? dense->clone() : dense->contiguous()).address()});
    } else {
      const IndexedSlices rows =
          merge({&std::get<IndexedSlices>(input), 1}, Rounding::none, {}, pool);
      width = real_count(rows.row_shape(), out.dtype());
      held.insert(held.end(), {rows.ids(), rows.values()});
      terms.push_back({rows.values().address(), true, id_span(rows.ids())});
    }
  }
  sum_terms(real_dtype(out.dtype()), terms, real_count(out.shape(), out.dtype()), width,
            packed.address(), pool);
  out.copy_from(packed);
}

void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out, ThreadPool* pool) {
  if (out.size() == 0) return;
  const std::span<const std::int64_t> ids = id_span(bags.ids);
  const std::span<const std::int64_t> bounds = id_span(bags.bounds);
  const std::size_t out_row_bytes = row_bytes(out);
  std::vector<std::uint32_t> offsets = {0};
  std::vector<std::int64_t> filled;
  for (std::size_t bag = 0; bag + 1 < bounds.size(); ++bag) {
    if (bounds[bag] == bounds[bag + 1]) {
      std::memset(out.address() + bag * out_row_bytes, 0, out_row_bytes);
    } else {
      offsets.push_back(static_cast<std::uint32_t>(bounds[bag + 1]));
      filled.push_back(static_cast<std::int64_t>(bag));
    }
  }
  if (ids.empty()) return;

  const Scratch<std::uint32_t> positions(ids.size());
  std::iota(positions.span().begin(), positions.span().end(), 0U);
  SegmentSum sum = sum_into(out, table.dtype(), {offsets, positions.span()});
  sum.targets = filled.data();
  const Scratch<const std::byte*> rows(ids.size());
  Tensor packed;
  if (has_contiguous_rows(table)) {
    std::ranges::transform(ids, rows.span().begin(),
                           [first = table.address(), stride = row_stride_bytes(table)](
                               std::int64_t id) { return first + id * stride; });
    sum.rows = rows.span().data();
  } else {
    packed = empty_rows(ids.size(), axes(table.shape(), 1, table.rank()), table.dtype());
    pack_rows(table, ids, packed);
    sum.values = packed.address();
  }
  sum_weighted(sum, bags.weights, false, out, pool);
}

IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags, ThreadPool* pool) {
  ScratchGrouping grouping;
  const Tensor ids = grouping.sort(bags.ids);
  const Tensor sums = empty_rows(grouping->distinct().size(),
                                 axes(gradient.shape(), 1, gradient.rank()), gradient.dtype());
  if (sums.size() == 0) return {ids, sums};

  const Tensor packed = gradient.contiguous();
  const std::size_t bytes = row_bytes(packed);
  const std::span<const std::int64_t> bounds = id_span(bags.bounds);
  const Scratch<const std::byte*> rows(grouping->inverse().size());
  for (std::size_t bag = 0; bag + 1 < bounds.size(); ++bag) {
    std::fill(rows.span().begin() + bounds[bag], rows.span().begin() + bounds[bag + 1],
              packed.address() + bag * bytes);
  }
  SegmentSum sum = sum_into(sums, gradient.dtype(), grouping->segments());
  sum.rows = rows.span().data();
  sum_weighted(sum, bags.weights, true, sums, pool);
  return {ids, sums};
}

}  // namespace gradsum::cpu
