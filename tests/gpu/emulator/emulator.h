#pragma once

#include <cstdint>
#include <functional>

// A stand-in for one GPU, linked in place of the cuda/ folders, that runs the real gpu/ code.
// Queued work runs only when the host waits for it, so a missing wait reads stale data. Its memory
// starts as NaNs, ends at a guard page, and faults when the host touches it.

namespace gradsum::emulator {

void enqueue(std::function<void()> work);

struct Counters {
  /// How often the host has had to wait for queued work.
  std::int64_t waits = 0;
  std::int64_t bytes_to_host = 0;
  std::int64_t bytes_to_gpu = 0;
};

Counters counters();

}  // namespace gradsum::emulator
