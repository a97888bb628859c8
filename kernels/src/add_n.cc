#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <optional>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/checks.h"
#include "kernels/src/cpu/tensors.h"

namespace gradsum {
namespace {

bool is_dense(const Gradient& input) { return std::holds_alternative<Tensor>(input); }

bool is_absent(const Gradient& input) {
  return is_dense(input) && !std::get<Tensor>(input).defined();
}

void require_alike(const Shape& shape, DType dtype, const Shape& other_shape, DType other_dtype,
                   std::string_view what) {
  if (shape != other_shape || dtype != other_dtype) {
    fail("add_n: expected all {} to be {} of shape {}, got {} of shape {}", what, to_string(dtype),
         to_string(shape), to_string(other_dtype), to_string(other_shape));
  }
}

IndexedSlices add_sparse(const std::vector<Gradient>& inputs, ThreadPool* pool) {
  std::vector<IndexedSlices> terms;
  std::optional<std::int64_t> rows;
  for (const Gradient& input : inputs) {
    const IndexedSlices& term = terms.emplace_back(std::get<IndexedSlices>(input));
    require_alike(terms.front().row_shape(), terms.front().values().dtype(), term.row_shape(),
                  term.values().dtype(), "rows");
    const std::optional<std::int64_t> height = term.rows();
    if (rows && height && rows != height) {
      fail("add_n: expected all slices to be of a tensor with {} rows, got {} rows", *rows,
           *height);
    }
    if (height) rows = height;
  }
  for (const IndexedSlices& term : terms) require_ids_in(term, rows, "add_n");
  const IndexedSlices sum = cpu::merge(terms, cpu::Rounding::to_dtype, {}, pool);
  return {sum.ids(), sum.values(), rows};
}

/// `model` has the result's shape and dtype.
Tensor add_dense(std::vector<Gradient> inputs, const Tensor& model, const KernelOptions& options) {
  for (const Gradient& input : inputs) {
    if (const auto* dense = std::get_if<Tensor>(&input)) {
      require_alike(model.shape(), model.dtype(), dense->shape(), dense->dtype(), "dense inputs");
    } else {
      require_fit(std::get<IndexedSlices>(input), model.shape(), model.dtype(), "add_n");
    }
  }
  Tensor out = output_for(options, model.shape(), model.dtype(), "add_n");
  if (options.accumulate) inputs.insert(inputs.begin(), out);

  // out += slices has the same bits either way, and need not visit the other rows.
  if (inputs.size() == 2 && is_dense(inputs[0]) && !is_dense(inputs[1]) &&
      same_elements(std::get<Tensor>(inputs[0]), out)) {
    cpu::oneside_add(std::get<IndexedSlices>(inputs[1]), out, options.pool);
  } else {
    cpu::add_n(inputs, out, options.pool);
  }
  return out;
}

}  // namespace

Gradient add_n(const std::vector<Gradient>& inputs, const KernelOptions& options) {
  std::vector<Gradient> present = inputs;
  std::erase_if(present, is_absent);
  if (const auto dense = std::ranges::find_if(present, is_dense); dense != present.end()) {
    return add_dense(present, std::get<Tensor>(*dense), options);
  }
  if (options.accumulate) require_defined(options.out, "add_n", "the out to accumulate into");
  if (options.out.defined()) return add_dense(present, options.out, options);
  if (present.empty()) return {};
  return add_sparse(present, options.pool);
}

}  // namespace gradsum
