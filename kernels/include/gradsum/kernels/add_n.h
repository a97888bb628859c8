#pragma once

#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>
#include <gradsum/kernels/options.h>

#include <variant>
#include <vector>

namespace gradsum {

/// A dense or row-sparse value. One that holds an absent Tensor, as `Gradient{}` does, means
/// "none".
using Gradient = std::variant<Tensor, IndexedSlices>;

/// The sum of `inputs`, from first to last, in one pass over memory. Absent inputs are skipped.
/// The result is a Tensor if an input is dense or `options.out` is given, absent if all inputs are,
/// and otherwise deduplicated slices.
Gradient add_n(const std::vector<Gradient>& inputs, const KernelOptions& options = {});

/// As KernelOptions, for a list of results.
struct ListOptions {
  /// Empty, or a tensor for each position, which may be absent.
  std::vector<Tensor> out{};
  bool accumulate = false;
  ThreadPool* pool = nullptr;
};

/// For lists of one length, such as the gradients of a model from several batches: element i is the
/// add_n of each list's element i. If it throws, no position has been written.
std::vector<Gradient> add_n_lists(const std::vector<std::vector<Gradient>>& lists,
                                  const ListOptions& options = {});

}  // namespace gradsum
