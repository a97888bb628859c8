#pragma once

#include <gradsum/core/tensor.h>
#include <gradsum/core/thread_pool.h>

namespace gradsum {

/// Where a kernel's dense result goes. A kernel that throws has written nothing.
struct KernelOptions {
  /// Receives the result and is returned; a new tensor if absent. It has the result's shape and
  /// dtype and any strides, and may be or overlap an input.
  Tensor out{};
  /// Add the result to `out` instead of overwriting it.
  bool accumulate = false;
  /// Shares out large inputs. Without it the kernel runs on the calling thread.
  ThreadPool* pool = nullptr;
};

/// Where the gradient of one operand goes; `out` and `accumulate` are as in KernelOptions.
struct GradientOptions {
  /// If false, this gradient is not computed and comes back absent.
  bool wanted = true;
  Tensor out{};
  bool accumulate = false;
};

/// For the backward pass of a kernel with operands a and b.
struct BackwardOptions {
  GradientOptions a{};
  GradientOptions b{};
  ThreadPool* pool = nullptr;
};

/// Each has the shape and dtype of its operand.
struct OperandGradients {
  Tensor a;
  Tensor b;
};

}  // namespace gradsum
