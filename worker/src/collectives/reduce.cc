#include "worker/src/collectives/reduce.h"

#include <gradsum/kernels/elementwise.h>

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
  return {reinterpret_cast<T*>(tensor.address()), size_bytes(tensor) / sizeof(T)};
}

Tensor values_of(const Gradient& gradient) {
  const auto* slices = std::get_if<IndexedSlices>(&gradient);
  return slices != nullptr ? slices->values() : std::get<Tensor>(gradient);
}

Gradient with_values(const Gradient& gradient, const Tensor& values) {
  const auto* slices = std::get_if<IndexedSlices>(&gradient);
  return slices != nullptr ? Gradient(IndexedSlices(slices->ids(), values)) : values;
}

/// Looking for overflow would mean waiting for the GPU, so there the terms are always scaled first.
/// That changes no bit, except of terms next to the smallest normal number.
Gradient divided_sum_on_gpu(const std::vector<Gradient>& terms, int divisor, const Tensor& out) {
  const Tensor model = values_of(terms.front());
  const auto number = [&](double value) {
    return Tensor::full({}, value, model.dtype(), model.device());
  };
  const Tensor scale = number(scale_for(divisor));
  std::vector<Gradient> scaled;
  scaled.reserve(terms.size());
  for (const Gradient& term : terms)
    scaled.push_back(with_values(term, divide(values_of(term), scale)));
  Gradient sum = add_n(scaled, {.out = out});
  divide(values_of(sum), number(divisor / scale_for(divisor)), {.out = values_of(sum)});
  return sum;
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
    scaled.push_back(with_values(term, wide));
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
  const double scale = scale_for(divisor);
  const Tensor wide = scaled_sum(terms, scale);
  const std::span<double> exact = parts_of<double>(wide);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!is_finite(parts[i])) parts[i] = static_cast<T>(exact[i] / divisor * scale);
  }
}

}  // namespace

double scale_for(int count) { return std::bit_ceil(static_cast<unsigned>(count)); }

std::string describe(DType dtype, const Shape& shape, const Device& device) {
  return fmt::format("{} {}{}", to_string(dtype), to_string(shape),
                     device.is_cuda() ? " on a GPU" : "");
}

void require_reducible(Reduce reduce, DType dtype) {
  if (reduce == Reduce::mean && is_integer(dtype)) {
    fail("allreduce: a mean needs floats, got {}", to_string(dtype));
  }
}

Gradient divided_sum(Job& job, const std::vector<Gradient>& terms, int divisor, const Tensor& out) {
  const Tensor model = values_of(terms.front());
  if (divisor > 1 && model.device().is_cuda()) return divided_sum_on_gpu(terms, divisor, out);
  Gradient sum = add_n(terms, {.out = out, .pool = &job.pool()});
  if (divisor > 1) {
    const bool single = real_dtype(model.dtype()) == DType::float32;
    (single ? divide_parts<float> : divide_parts<double>)(values_of(sum), divisor, terms);
  }
  return sum;
}

void reduce_terms(Job& job, const std::vector<Tensor>& terms, int divisor, const Tensor& out) {
  const DType dtype = divisor == 1 ? out.dtype() : sum_dtype(out.dtype());
  std::vector<Gradient> inputs;
  inputs.reserve(terms.size());
  for (const Tensor& term : terms) inputs.emplace_back(term.astype(dtype));
  const Tensor sum = dtype == out.dtype() ? out : job.allocate(out.shape(), dtype, out.device());
  divided_sum(job, inputs, divisor, sum);
  out.copy_from(sum);
}

}  // namespace gradsum::detail
