#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>
#include <span>

#include "core/src/gpu/staging.h"

namespace gradsum::gpu {

/// A few numbers on their way from a GPU to the host, which need not wait until it wants them.
class Readback {
 public:
  /// `numbers` are contiguous int64, and at most 131,072. It takes them as they are once the work
  /// that is queued now is done.
  explicit Readback(const Tensor& numbers);
  ~Readback();
  Readback(const Readback&) = delete;
  Readback& operator=(const Readback&) = delete;

  bool ready() const { return piece_.used_until->reached(); }
  /// Waits, unless they are ready.
  std::span<const std::int64_t> get() const;

 private:
  std::size_t count_;
  Staging& staging_;
  Staging::Piece piece_;
};

}  // namespace gradsum::gpu
