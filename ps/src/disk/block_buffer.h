#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <span>

#include "core/src/memory.h"

namespace gradsum::ps {

/// Memory for direct I/O. A fork during a read could otherwise give the bytes to the child.
class BlockBuffer {
 public:
  /// What it held is lost if it has to grow.
  std::span<std::byte> first(std::size_t bytes) {
    if (bytes > bytes_) {
      memory_ = map_zeros(bytes, Pages::small);
      bytes_ = bytes;
      ::madvise(memory_.get(), bytes, MADV_DONTFORK);
    }
    return {memory_.get(), bytes};
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace gradsum::ps
