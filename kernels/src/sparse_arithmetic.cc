#include <gradsum/kernels/add_n.h>
#include <gradsum/kernels/elementwise.h>

#include <cmath>
#include <limits>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"
#include "kernels/src/backend.h"
#include "kernels/src/checks.h"
#include "kernels/src/named_sum.h"

namespace gradsum {
namespace {

/// fraction * 2^exponent, which may lie outside the range of a double.
struct Scaled {
  double fraction;
  int exponent;
};

/// `reals` is float32 or float64 here and below.
int exponent_max(const Tensor& reals) {
  return reals.dtype() == DType::float32 ? std::numeric_limits<float>::max_exponent
                                         : std::numeric_limits<double>::max_exponent;
}

Tensor times(const Tensor& reals, double factor, const KernelOptions& options) {
  return multiply(reals, Tensor::full({}, factor, reals.dtype(), reals.device()), options);
}

/// The gradient of a scalar factor is a sum of products, which needs no temporary.
double sum_of_squares(const Tensor& reals, ThreadPool* pool) {
  const Tensor scalar = Tensor::empty({}, reals.dtype(), reals.device());
  const Tensor sum =
      multiply_backward(reals, reals, scalar, {.a = {.wanted = false}, .pool = pool}).b;
  return *sum.to(Device()).astype(DType::float64).data<double>();
}

/// Where the squares overflow, or come near underflow, a second try with the values shifted by
/// three quarters of the exponent's range does neither.
Scaled norm_of(const Tensor& reals, ThreadPool* pool) {
  const int range = exponent_max(reals);
  const double squares = sum_of_squares(reals, pool);
  if (std::isfinite(squares) && squares > std::ldexp(1, -range / 8 * 5)) {
    return {std::sqrt(squares), 0};
  }
  const int exponent = (std::isfinite(squares) ? -range : range) / 4 * 3;
  const Tensor shifted = times(reals, std::ldexp(1, -exponent), {.pool = pool});
  return {std::sqrt(sum_of_squares(shifted, pool)), exponent};
}

/// A factor too small for the dtype is applied in steps.
void shrink(const Tensor& reals, Scaled factor, ThreadPool* pool) {
  int exponent = 0;
  const double fraction = std::frexp(factor.fraction, &exponent);
  const int step = exponent_max(reals) / 2;
  for (exponent += factor.exponent; exponent < -step; exponent += step) {
    times(reals, std::ldexp(1, -step), {.out = reals, .pool = pool});
  }
  times(reals, std::ldexp(fraction, exponent), {.out = reals, .pool = pool});
}

}  // namespace

Tensor add(const Tensor& a, const IndexedSlices& b, const KernelOptions& options) {
  require_defined(a, "add", "a");
  return std::get<Tensor>(named_sum({a, b}, options, "add"));
}

Tensor add(const IndexedSlices& a, const Tensor& b, const KernelOptions& options) {
  require_defined(b, "add", "b");
  return std::get<Tensor>(named_sum({a, b}, options, "add"));
}

IndexedSlices add(const IndexedSlices& a, const IndexedSlices& b, ThreadPool* pool) {
  return std::get<IndexedSlices>(named_sum({a, b}, {.pool = pool}, "add"));
}

IndexedSlices multiply(const IndexedSlices& slices, const Tensor& scalar, ThreadPool* pool) {
  require_operands(slices.values(), scalar, "multiply");
  if (scalar.size() != 1) {
    fail("multiply: expected one element to multiply slices by, got shape {}",
         to_string(scalar.shape()));
  }
  // The ids are only passed on, so they are not worth waiting for a GPU.
  if (!slices.device().is_cuda()) require_ids_in(slices, slices.rows(), "multiply");
  return {slices.ids(), multiply(slices.values(), scalar.reshape({}), {.pool = pool}),
          slices.rows()};
}

IndexedSlices clip_by_norm(const IndexedSlices& slices, double max_norm, ThreadPool* pool) {
  const DType dtype = slices.values().dtype();
  if (is_integer(dtype)) {
    fail("clip_by_norm: expected a floating-point or complex dtype, got {}", to_string(dtype));
  }
  if (!(max_norm >= 0)) fail("clip_by_norm: expected a max_norm of 0 or more, got {}", max_norm);
  require_ids_in(slices, slices.rows(), "clip_by_norm");

  const IndexedSlices sums = backend(slices.device()).merge({&slices, 1}, Rounding::none, {}, pool);
  const Tensor& values = sums.values();
  const Tensor reals =
      Tensor::borrow(values.address(), {values.size() * (is_complex(dtype) ? 2 : 1)},
                     real_dtype(values.dtype()), {.device = values.device()});
  const Scaled norm = norm_of(reals, pool);
  if (!std::isfinite(norm.fraction)) {
    fail("clip_by_norm: expected finite values after deduplication, got {}",
         std::isnan(norm.fraction) ? "a NaN" : "an infinity");
  }
  if (norm.fraction > std::ldexp(max_norm, -norm.exponent)) {
    int exponent = 0;
    const double fraction = std::frexp(max_norm, &exponent);
    shrink(reals, {fraction / norm.fraction, exponent - norm.exponent}, pool);
  }
  return {sums.ids(), values.astype(dtype), slices.rows()};
}

}  // namespace gradsum
