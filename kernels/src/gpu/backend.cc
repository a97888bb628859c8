#include "kernels/src/gpu/backend.h"

#include <array>
#include <cmath>
#include <vector>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/ids.h"
#include "core/src/layout.h"
#include "kernels/src/gpu/elements.h"
#include "kernels/src/gpu/kernels.h"

namespace gradsum::gpu {
namespace {

/// With one axis for the ids.
Tensor flat_rows(const IndexedSlices& slices) {
  if (slices.ids().rank() == 1) return slices.values();
  return slices.values().reshape(join({slices.ids().size()}, slices.row_shape()));
}

Tensor rows_like(const Tensor& model, std::int64_t count, DType dtype) {
  Shape shape = model.shape();
  shape[0] = count;
  return Tensor::empty(shape, dtype, model.device());
}

/// One flat, contiguous batch.
IndexedSlices joined(std::span<const IndexedSlices> inputs) {
  const IndexedSlices& first = inputs.front();
  if (inputs.size() == 1) return {first.ids().reshape({first.ids().size()}), flat_rows(first)};
  std::int64_t count = 0;
  for (const IndexedSlices& input : inputs) count += input.ids().size();
  IndexedSlices all(Tensor::empty({count}, DType::int64, first.device()),
                    rows_like(flat_rows(first), count, first.values().dtype()));
  std::int64_t begin = 0;
  for (const IndexedSlices& input : inputs) {
    const std::int64_t end = begin + input.ids().size();
    all.ids().slice(0, begin, end).copy_from(input.ids().reshape({end - begin}));
    all.values().slice(0, begin, end).copy_from(flat_rows(input));
    begin = end;
  }
  return all;
}

SegmentSum sum_by(const Groups& groups, const Tensor& values, const Tensor& out) {
  return {.offsets = groups.offsets,
          .entries = groups.positions.size(),
          .positions = groups.positions,
          .values = values,
          .out = out};
}

class Kernels final : public GpuBackend {
 public:
  void require_ids_below(const Tensor& ids, std::int64_t rows,
                         std::string_view operation) const override {
    if (ids.size() == 0) return;
    const IdRange range = id_range(ids);
    gradsum::require_ids_below(std::array{range.lowest, range.highest}, rows, operation);
  }

  /// x * 0 is NaN exactly for an x that is not finite.
  bool all_finite(const Tensor& values) const override {
    if (values.size() == 0) return true;
    const Tensor zero = Tensor::zeros({}, DType::float32, values.device());
    const Tensor sum = Tensor::empty({}, DType::float32, values.device());
    const Formula<const Tensor*> formula{Rule::multiply, {&values, &zero}, &sum};
    gpu::run_pass(plan_pass(values.shape(), {&formula, 1}), values.device());
    return !std::isnan(sum.to_vector<float>().front());
  }

  Batch make_batch(const Tensor& ids, std::optional<std::int64_t> rows, int shards) const override {
    return gpu::make_batch(ids, rows, shards);
  }
  void sum_segments(const SegmentSum& sum) const override { gpu::sum_segments(sum); }
  Tensor count_ids(const Batch& batch, const Tensor& sums, const Tensor& rows,
                   std::optional<std::int64_t> padding) const override {
    return gpu::count_ids(batch, sums, rows, padding);
  }
  Tensor add_counts(const Batch& batch, const Tensor& counts) const override {
    return gpu::add_counts(batch, counts);
  }
  Tensor find_peak(const Tensor& values, const Tensor& count) const override {
    return gpu::find_peak(values, count);
  }
  BagLayout lay_out_bags(const BagShapes& shapes) const override {
    return gpu::lay_out_bags(shapes);
  }

  IndexedSlices merge(std::span<const IndexedSlices> inputs, Rounding rounding,
                      const Tensor& inverse, ThreadPool* /*pool*/) const override {
    const IndexedSlices all = joined(inputs);
    const Groups groups = gpu::group(all.ids(), inputs.front().rows(), inverse.defined());
    if (inverse.defined()) inverse.copy_from(groups.inverse.reshape(inverse.shape()));
    const DType dtype = all.values().dtype();
    const Tensor sums = rows_like(all.values(), groups.distinct.size(),
                                  rounding == Rounding::none ? sum_dtype(dtype) : dtype);
    sum_segments(sum_by(groups, all.values(), sums));
    return {groups.distinct, sums, inputs.front().rows()};
  }

  void oneside_add(const IndexedSlices& slices, const Tensor& dense,
                   ThreadPool* /*pool*/) const override {
    const Groups groups = gpu::group(slices.ids().contiguous(), dense.shape()[0], false);
    const Tensor values = flat_rows(slices);
    SegmentSum sum = sum_by(groups, may_overlap(values, dense) ? values.clone() : values, dense);
    sum.targets = groups.distinct;
    sum.accumulate = true;
    sum_segments(sum);
  }

  void gather(const Tensor& table, const Tensor& ids, const Tensor& out,
              ThreadPool* /*pool*/) const override {
    gpu::gather(table, ids, out);
  }

  void add_n(std::span<const Gradient> inputs, const Tensor& out, ThreadPool* pool) const override {
    const Tensor packed =
        out.is_contiguous() ? out : Tensor::empty(out.shape(), out.dtype(), out.device());
    std::vector<Term> terms;
    for (const Gradient& input : inputs) {
      if (const auto* dense = std::get_if<Tensor>(&input)) {
        const bool shifted = may_overlap(*dense, packed) && !same_elements(*dense, packed);
        terms.push_back({shifted ? dense->clone() : dense->contiguous()});
      } else {
        const auto& slices = std::get<IndexedSlices>(input);
        const IndexedSlices bounded(slices.ids(), slices.values(), out.shape()[0]);
        const IndexedSlices rows = merge({&bounded, 1}, Rounding::none, {}, pool);
        terms.push_back({rows.values(), rows.ids()});
      }
    }
    sum_terms(terms, packed);
    out.copy_from(packed);
  }

  void sum_bags(const Tensor& table, const PackedBags& bags, const Tensor& out,
                ThreadPool* /*pool*/) const override {
    sum_segments({.offsets = bags.bounds,
                  .entries = bags.ids.size(),
                  .rows = bags.ids,
                  .weights = bags.weights,
                  .values = table,
                  .out = out});
  }

  IndexedSlices sum_bags_by_id(const Tensor& gradient, const PackedBags& bags,
                               ThreadPool* /*pool*/) const override {
    const Groups groups = gpu::group(bags.ids, bags.rows, false);
    SegmentSum sum =
        sum_by(groups, gradient, rows_like(gradient, groups.distinct.size(), gradient.dtype()));
    sum.rows = segment_numbers(bags.bounds, bags.ids.size());
    sum.weights = bags.weights;
    sum.conjugate_weights = true;
    sum_segments(sum);
    return {groups.distinct, sum.out};
  }

  void run_pass(const Pass& pass, const Device& device, ThreadPool* /*pool*/) const override {
    gpu::run_pass(pass, device);
    if (pass.formulas[0].rule != Rule::check_division) return;
    // A kernel cannot throw, so it counts the pairs that have no quotient.
    const Tensor count =
        Tensor::borrow(pass.formulas[0].out.data, {}, pass.dtype, {.device = device});
    if (count.astype(DType::int64).to_vector<std::int64_t>().front() != 0) {
      fail(
          "divide: expected a quotient that {} can hold, got a division by 0 or of the lowest "
          "value by -1",
          to_string(pass.dtype));
    }
  }

  void multiply_matrices(const MatrixProduct& product, const Device& device,
                         ThreadPool* /*pool*/) const override {
    gpu::multiply_matrices(product, device);
  }

  bool update_rows(const Optimizer& optimizer, std::int64_t step, const Tensor& table,
                   const Tensor& ids, const Tensor& gradients,
                   ThreadPool* /*pool*/) const override {
    const Tensor overflow = Tensor::zeros({}, DType::int64, table.device());
    gpu::update_rows(rule_at(optimizer, step), {.addresses = addresses_of(table, ids),
                                                .aligned = Rows(table).has_packs(pack_lanes<float>),
                                                .gradients = gradients,
                                                .overflow = overflow});
    return overflow.to_vector<std::int64_t>().front() == 0;
  }
};

}  // namespace

const GpuBackend& backend() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gradsum::gpu
