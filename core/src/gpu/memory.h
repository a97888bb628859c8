#pragma once

#include <gradsum/core/device.h>

#include <cstddef>
#include <memory>

namespace gradsum::gpu {

/// As Runtime::allocate. If the GPU has no room it throws Error, unless the thread has a Spillover.
std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                    const Device& owner);

/// Host memory for kernels to read and write across the bus. Freeing it waits for `owner`'s stream.
std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes, const Device& owner);

/// For work that can no longer be refused, such as the rest of a step that other workers have
/// begun. While one exists, this thread gets host memory for what the GPU has no room for. That is
/// slow, and gives the same results.
class Spillover {
 public:
  Spillover();
  ~Spillover();
  Spillover(const Spillover&) = delete;
  Spillover& operator=(const Spillover&) = delete;

  /// Whether the thread has got such memory since this was made.
  bool has_spilled() const;

 private:
  std::size_t spills_before_;
};

}  // namespace gradsum::gpu
