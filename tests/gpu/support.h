#pragma once

#include <gmock/gmock.h>
#include <gradsum/gradsum.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "tests/support/errors.h"

namespace gradsum::test {

inline constexpr std::array all_dtypes = {DType::float16,   DType::bfloat16,  DType::float32,
                                          DType::float64,   DType::int32,     DType::int64,
                                          DType::complex64, DType::complex128};

/// The same elements, with the same strides and misalignment, on the processor and on the GPU.
struct Twin {
  const Tensor& on(bool use_gpu) const { return use_gpu ? gpu : cpu; }

  Tensor cpu;
  Tensor gpu;
};

/// Skips where there is no GPU.
class Gpu : public testing::Test {
 protected:
  void SetUp() override;

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); }
  Shape random_shape(int rank_max);
  /// Integers from -3 to 3 but 0, so that sums are exact in any order. Half of them are views.
  Twin make(const Shape& shape, DType dtype);
  Twin make_ids(const Shape& shape, std::int64_t limit);
  Twin twin(const Tensor& cpu) const { return {cpu, cpu.to(device)}; }

  Device device;
  std::mt19937_64 random{1};
};

/// `gpu` is on a GPU, and has the shape, dtype and values of `cpu`, within `tolerance` of the
/// largest.
void expect_same(const Tensor& gpu, const Tensor& cpu, double tolerance = 0);
void expect_same(const IndexedSlices& gpu, const IndexedSlices& cpu);

/// Calls `kernel` for the processor and for the GPU.
template <class Kernel>
void expect_agreement(const Kernel& kernel) {
  const auto cpu = kernel(false);
  expect_same(kernel(true), cpu);
}

}  // namespace gradsum::test
