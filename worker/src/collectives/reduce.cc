#include "worker/src/collectives/reduce.h"

#include <gradsum/kernels/add_n.h>

#include <cmath>

#include "core/src/dtypes.h"
#include "core/src/layout.h"

namespace gradsum::detail {
namespace {

/// Complex numbers are divided part by part, so T is float or double.
template <class T>
void divide(const std::vector<Gradient>& terms, int divisor, const Tensor& sum) {
  const std::span values(reinterpret_cast<T*>(sum.bytes()), size_bytes(sum) / sizeof(T));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] /= static_cast<T>(divisor);
    if (std::isfinite(values[i])) continue;
    long double wide = 0;
    for (const Gradient& term : terms) {
      wide += reinterpret_cast<const T*>(std::get<Tensor>(term).bytes())[i];
    }
    values[i] = static_cast<T>(wide / divisor);
  }
}

}  // namespace

void reduce_terms(Job& job, const std::vector<Tensor>& terms, int divisor, const Tensor& out) {
  const DType dtype = divisor == 1 ? terms.front().dtype() : sum_dtype(out.dtype());
  std::vector<Gradient> inputs;
  inputs.reserve(terms.size());
  for (const Tensor& term : terms) inputs.emplace_back(term.astype(dtype));
  const Tensor sum = dtype == out.dtype() ? out : job.allocate(out.shape(), dtype);
  add_n(inputs, {.out = sum, .pool = &job.pool()});
  if (divisor != 1) {
    const bool single = dtype == DType::float32 || dtype == DType::complex64;
    (single ? divide<float> : divide<double>)(inputs, divisor, sum);
  }
  out.copy_from(sum);
}

}  // namespace gradsum::detail
