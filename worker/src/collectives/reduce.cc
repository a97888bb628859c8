#include "worker/src/collectives/reduce.h"

#include <bit>
#include <cmath>
#include <limits>

#include "core/src/dtypes.h"
#include "core/src/fail.h"
#include "core/src/layout.h"

namespace gradsum::detail {
namespace {

/// Complex numbers are scaled part by part, so T is float or double.
template <class T>
std::span<T> parts_of(const Tensor& tensor) {
  return {reinterpret_cast<T*>(tensor.bytes()), size_bytes(tensor) / sizeof(T)};
}

Tensor values_of(const Gradient& gradient) {
  const auto* slices = std::get_if<IndexedSlices>(&gradient);
  return slices != nullptr ? slices->values() : std::get<Tensor>(gradient);
}

/// add_n(terms) / `scale`, in double precision.
Tensor scaled_sum(const std::vector<Gradient>& terms, double scale) {
  std::vector<Gradient> scaled;
  for (const Gradient& term : terms) {
    const Tensor values = values_of(term);
    const Tensor wide = Tensor::empty(
        values.shape(), is_complex(values.dtype()) ? DType::complex128 : DType::float64);
    wide.copy_from(values);
    for (double& part : parts_of<double>(wide)) part /= scale;
    const auto* slices = std::get_if<IndexedSlices>(&term);
    scaled.push_back(slices != nullptr ? Gradient(IndexedSlices(slices->ids(), wide)) : wide);
  }
  return values_of(add_n(scaled));
}

template <class T>
void divide_parts(const Tensor& sum, int divisor, const std::vector<Gradient>& terms) {
  const std::span<T> parts = parts_of<T>(sum);
  const auto is_finite = [](T x) { return std::abs(x) <= std::numeric_limits<T>::max(); };
  int strays = 0;
  for (T& part : parts) {
    part /= static_cast<T>(divisor);
    strays |= is_finite(part) ? 0 : 1;
  }
  if (strays == 0) return;
  // A power of two scales exactly, and one this large keeps even a sum of doubles finite.
  const auto scale = static_cast<double>(std::bit_ceil(static_cast<unsigned>(divisor)));
  const Tensor wide = scaled_sum(terms, scale);
  const std::span<double> exact = parts_of<double>(wide);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!is_finite(parts[i])) parts[i] = static_cast<T>(exact[i] / divisor * scale);
  }
}

}  // namespace

std::string describe(DType dtype, const Shape& shape) {
  return fmt::format("{} {}", to_string(dtype), to_string(shape));
}

void require_reducible(Reduce reduce, DType dtype) {
  if (reduce == Reduce::mean && is_integer(dtype)) {
    fail("allreduce: a mean needs floats, got {}", to_string(dtype));
  }
}

void divide_sum(const Tensor& sum, int divisor, const std::vector<Gradient>& terms) {
  if (divisor == 1) return;
  const bool single = sum.dtype() == DType::float32 || sum.dtype() == DType::complex64;
  (single ? divide_parts<float> : divide_parts<double>)(sum, divisor, terms);
}

void reduce_terms(Job& job, const std::vector<Tensor>& terms, int divisor, const Tensor& out) {
  const DType dtype = divisor == 1 ? out.dtype() : sum_dtype(out.dtype());
  std::vector<Gradient> inputs;
  inputs.reserve(terms.size());
  for (const Tensor& term : terms) inputs.emplace_back(term.astype(dtype));
  const Tensor sum = dtype == out.dtype() ? out : job.allocate(out.shape(), dtype);
  add_n(inputs, {.out = sum, .pool = &job.pool()});
  divide_sum(sum, divisor, inputs);
  out.copy_from(sum);
}

}  // namespace gradsum::detail
