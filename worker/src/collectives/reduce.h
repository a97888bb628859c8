#pragma once

#include <gradsum/core/tensor.h>

#include <vector>

#include "worker/src/job.h"

namespace gradsum::detail {

/// out = the sum of `terms`, from first to last, divided by `divisor`. All are contiguous and of
/// one shape, and `out` is none of the terms. 16-bit floats are rounded once, and a quotient that
/// fits does not overflow.
void reduce_terms(Job& job, const std::vector<Tensor>& terms, int divisor, const Tensor& out);

}  // namespace gradsum::detail
