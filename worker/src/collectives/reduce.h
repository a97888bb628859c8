#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/kernels/add_n.h>
#include <gradsum/ps/table_options.h>

#include <string>
#include <vector>

#include "worker/src/job.h"

namespace gradsum::detail {

/// "float32 (3, 2)", or "float32 (3, 2) on a GPU".
std::string describe(DType dtype, const Shape& shape, const Device& device);
/// Throws Error if `dtype` has no such reduction.
void require_reducible(Reduce reduce, DType dtype);

/// out = the sum of `terms`, from first to last, divided by `divisor`. All are contiguous and
/// alike, and `out` is none of the terms. 16-bit floats are rounded once.
void reduce_terms(Job& job, const std::vector<Tensor>& terms, int divisor, const Tensor& out);

/// add_n(terms) / divisor, for terms that are not 16-bit floats unless `divisor` is 1. A quotient
/// that fits comes out right even where the sum would overflow. A dense result goes to `out`.
Gradient divided_sum(Job& job, const std::vector<Gradient>& terms, int divisor,
                     const Tensor& out = {});

/// A power of two scales exactly, and one this large keeps a sum of `count` terms finite.
double scale_for(int count);

}  // namespace gradsum::detail
