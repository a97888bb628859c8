#pragma once

#include <gradsum/core/device.h>

#include <cstdint>

#include "core/src/host_device.h"
#include "tests/gpu/emulator/emulator.h"

namespace gradsum::gpu {

/// Backwards, so that a kernel that relies on the order of its threads is likely to fail.
template <class Body>
void launch(const Device& device, std::int64_t count, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4000,
                "a kernel's argument is copied as at most 4 KB of plain bytes");
  emulator::enqueue(device, [count, body] {
    for (std::int64_t index = count; index-- > 0;) body(index);
  });
}

}  // namespace gradsum::gpu
