#include "core/src/gpu/memory.h"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "core/src/fail.h"
#include "core/src/gpu/runtime.h"

namespace gradsum::gpu {
namespace {

thread_local int spillovers = 0;
thread_local std::size_t spills = 0;

}  // namespace

Spillover::Spillover() : spills_before_(spills) { ++spillovers; }
Spillover::~Spillover() { --spillovers; }
bool Spillover::has_spilled() const { return spills != spills_before_; }

std::shared_ptr<std::byte> allocate(std::size_t bytes, const Device& first_user,
                                    const Device& owner) {
  if (std::shared_ptr<std::byte> memory = runtime().allocate(bytes, first_user, owner))
    return memory;
  const std::string trouble =
      fmt::format("cuda:{} is out of memory: {} bytes are needed, and {} are free", owner.index(),
                  bytes, runtime().free_bytes(owner.index()));
  if (spillovers == 0) {
    fail("{}. Free some, use smaller batches, or give the tables a lower device_bytes_max",
         trouble);
  }
  ++spills;
  static std::once_flag noticed;
  std::call_once(noticed, [&] {
    fmt::print(
        stderr,
        "gradsum: {}. The work goes on in the host's memory, which is slow, until there is room\n",
        trouble);
  });
  return allocate_on_host(bytes, owner);
}

std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes, const Device& owner) {
  std::shared_ptr<std::byte> pinned = runtime().allocate_pinned(std::max<std::size_t>(bytes, 1));
  std::byte* first = pinned.get();
  return {first, [pinned = std::move(pinned), owner](std::byte* /*first*/) mutable {
            try {
              owner.synchronize();
            } catch (const Error&) {
              // CUDA has shut down, or has failed for good, so nothing uses the memory.
            }
            pinned.reset();
          }};
}

}  // namespace gradsum::gpu
