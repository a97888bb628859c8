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

}  // namespace gradsum
