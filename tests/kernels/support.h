#pragma once

#include <gmock/gmock.h>
#include <gradsum/core/indexed_slices.h>
#include <gradsum/core/tensor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "tests/support/errors.h"

namespace gradsum::test {

using Ids = std::vector<std::int64_t>;
using Floats = std::vector<float>;
using Random = std::mt19937_64;

inline constexpr std::array<DType, 8> all_dtypes = {
    DType::float16, DType::bfloat16, DType::float32,   DType::float64,
    DType::int32,   DType::int64,    DType::complex64, DType::complex128};

/// Runs `body` once with each instruction set that this processor has.
void on_every_instruction_set(const std::function<void()>& body);

/// Every width up to past four of the widest vectors, and some longer ones.
std::vector<std::int64_t> all_widths();

/// Uniform in [0, bound).
std::int64_t below(Random& random, std::int64_t bound);
/// In [0, rows), the low ones much more often.
Ids skewed_ids(Random& random, std::int64_t count, std::int64_t rows);
/// Uniform in [-1, 1), so that the order of additions shows in the bits.
Floats random_floats(Random& random, std::size_t count);
/// Whole numbers in [-100, 100], whose float32 sums are exact but whose 16-bit sums are not.
Tensor whole_numbers(Random& random, const Shape& shape, DType dtype);

/// The same values in a random layout: misaligned, padded, reversed or transposed.
Tensor random_view(Random& random, const Tensor& tensor);
/// A contiguous copy that ends where an inaccessible page begins, or begins where one ends.
Tensor fenced(const Tensor& tensor, bool at_end);

/// The plain loop that sums are held against, in complex128.
class ExactSum {
 public:
  explicit ExactSum(const Shape& shape);
  ExactSum& add(const Tensor& dense);
  ExactSum& add(const IndexedSlices& slices);
  Tensor rounded(DType dtype) const;

 private:
  Tensor sum_;
};

testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);

}  // namespace gradsum::test
