#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>

// What the kernels take from CUB and cuBLAS. These only queue their work.

namespace gradsum::gpu {

struct Pairs {
  /// int32 or int64, read as unsigned.
  Tensor keys;
  /// int32.
  Tensor values;
};

/// A stable sort by the keys' lowest `bits`.
Pairs sort_pairs(const Pairs& pairs, int bits);

/// In place, for int32.
void inclusive_sum(const Tensor& counts);

/// c = op(a) op(b), or c += that, for column-major matrices of floats, as BLAS has it. c is m x n,
/// and no size is 0.
struct Gemm {
  enum class Op : std::uint8_t { none, transpose, adjoint };

  struct Operand {
    std::byte* first;
    std::int64_t leading;
    std::int64_t batch_stride;
    Op op = Op::none;
  };

  DType dtype;
  std::int64_t batch, m, n, k;
  Operand a, b, c;
  bool accumulate;
};

void gemm(const Gemm& gemm, const Device& device);

}  // namespace gradsum::gpu
