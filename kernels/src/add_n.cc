#include <gradsum/kernels/add_n.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "kernels/src/named_sum.h"

namespace gradsum {
namespace {

/// A sum that has passed its checks.
struct CheckedSum {
  /// None is absent.
  std::vector<Gradient> inputs;
  /// Absent unless the result is dense.
  Tensor out{};
  bool accumulate = false;
  /// The height of a sparse result.
  std::optional<std::int64_t> rows{};
};

bool is_dense(const Gradient& input) { return std::holds_alternative<Tensor>(input); }

bool is_absent(const Gradient& input) {
  return is_dense(input) && !std::get<Tensor>(input).defined();
}

void require_alike(const Shape& shape, DType dtype, const Shape& other_shape, DType other_dtype,
                   std::string_view what, std::string_view operation) {
  if (shape != other_shape || dtype != other_dtype) {
    fail("{}: expected all {} to be {} of shape {}, got {} of shape {}", operation, what,
         to_string(dtype), to_string(shape), to_string(other_dtype), to_string(other_shape));
  }
}

/// Checks inputs that are all slices, and returns their height if one of them knows it.
std::optional<std::int64_t> checked_rows(const std::vector<Gradient>& inputs,
                                         std::string_view operation) {
  std::optional<std::int64_t> rows;
  for (const Gradient& input : inputs) {
    const auto& first = std::get<IndexedSlices>(inputs.front());
    const auto& term = std::get<IndexedSlices>(input);
    require_on(first.device(), term.ids(), operation, "all inputs");
    require_alike(first.row_shape(), first.values().dtype(), term.row_shape(),
                  term.values().dtype(), "rows", operation);
    const std::optional<std::int64_t> height = term.rows();
    if (rows && height && rows != height) {
      fail("{}: expected all slices to be of a tensor with {} rows, got {} rows", operation, *rows,
           *height);
    }
    if (height) rows = height;
  }
  for (const Gradient& input : inputs) {
    require_ids_in(std::get<IndexedSlices>(input), rows, operation);
  }
  return rows;
}

CheckedSum check_sum(std::vector<Gradient> inputs, const KernelOptions& options,
                     std::string_view operation) {
  std::erase_if(inputs, is_absent);
  if (options.accumulate) require_defined(options.out, operation, "the out to accumulate into");
  const auto first_dense = std::ranges::find_if(inputs, is_dense);
  const Tensor model = first_dense != inputs.end() ? std::get<Tensor>(*first_dense) : options.out;
  if (!model.defined()) {
    const std::optional<std::int64_t> rows = checked_rows(inputs, operation);
    return {.inputs = std::move(inputs), .rows = rows};
  }
  for (const Gradient& input : inputs) {
    if (const auto* dense = std::get_if<Tensor>(&input)) {
      require_on(model.device(), *dense, operation, "all inputs");
      require_alike(model.shape(), model.dtype(), dense->shape(), dense->dtype(), "dense inputs",
                    operation);
    } else {
      require_fit(std::get<IndexedSlices>(input), model.shape(), model.dtype(), model.device(),
                  operation);
    }
  }
  return {std::move(inputs),
          output_for(options, model.shape(), model.dtype(), model.device(), operation),
          options.accumulate};
}

Gradient run_sum(CheckedSum sum, ThreadPool* pool) {
  std::vector<Gradient>& inputs = sum.inputs;
  if (!sum.out.defined()) {
    if (inputs.empty()) return {};
    std::vector<IndexedSlices> terms;
    terms.reserve(inputs.size());
    for (const Gradient& input : inputs) terms.push_back(std::get<IndexedSlices>(input));
    const IndexedSlices merged =
        backend(terms.front().device()).merge(terms, Rounding::to_dtype, {}, pool);
    return IndexedSlices(merged.ids(), merged.values(), sum.rows);
  }
  if (sum.accumulate) inputs.insert(inputs.begin(), sum.out);
  // out += slices has the same bits either way, and need not visit the other rows.
  if (inputs.size() == 2 && is_dense(inputs[0]) && !is_dense(inputs[1]) &&
      same_elements(std::get<Tensor>(inputs[0]), sum.out)) {
    backend(sum.out.device()).oneside_add(std::get<IndexedSlices>(inputs[1]), sum.out, pool);
  } else {
    backend(sum.out.device()).add_n(inputs, sum.out, pool);
  }
  return sum.out;
}

/// Replaces what lies in the `written` memory by a copy.
void move_out_of(const std::vector<AddressRange>& written, Gradient& input) {
  const auto kept = [&](const Tensor& tensor) {
    const auto meets = [range = AddressRange(tensor)](const AddressRange& other) {
      return range.meets(other);
    };
    return std::ranges::any_of(written, meets) ? tensor.clone() : tensor;
  };
  if (const auto* slices = std::get_if<IndexedSlices>(&input)) {
    input = IndexedSlices(kept(slices->ids()), kept(slices->values()), slices->rows());
  } else {
    input = kept(std::get<Tensor>(input));
  }
}

}  // namespace

Gradient named_sum(std::vector<Gradient> inputs, const KernelOptions& options,
                   std::string_view operation) {
  return run_sum(check_sum(std::move(inputs), options, operation), options.pool);
}

Gradient add_n(const std::vector<Gradient>& inputs, const KernelOptions& options) {
  return named_sum(inputs, options, "add_n");
}

std::vector<Gradient> add_n_lists(const std::vector<std::vector<Gradient>>& lists,
                                  const ListOptions& options) {
  const std::size_t length = lists.empty() ? options.out.size() : lists.front().size();
  for (const std::vector<Gradient>& list : lists) {
    if (list.size() != length) {
      fail("add_n_lists: expected all lists to have length {}, got {}", length, list.size());
    }
  }
  if (!options.out.empty() && options.out.size() != length) {
    fail("add_n_lists: expected out to have length {}, got {}", length, options.out.size());
  }

  std::vector<CheckedSum> sums;
  std::vector<AddressRange> written;
  for (std::size_t position = 0; position < length; ++position) {
    std::vector<Gradient> inputs;
    inputs.reserve(lists.size());
    for (const std::vector<Gradient>& list : lists) inputs.push_back(list[position]);
    const Tensor out = options.out.empty() ? Tensor() : options.out[position];
    sums.push_back(check_sum(std::move(inputs), {out, options.accumulate},
                             "add_n_lists at position " + std::to_string(position)));
    for (Gradient& input : sums.back().inputs) move_out_of(written, input);
    if (out.defined()) written.emplace_back(out);
  }
  std::vector<Gradient> results;
  results.reserve(length);
  for (CheckedSum& sum : sums) results.push_back(run_sum(std::move(sum), options.pool));
  return results;
}

}  // namespace gradsum
