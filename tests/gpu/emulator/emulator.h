#pragma once

#include <gradsum/core/device.h>

#include <cstdint>
#include <functional>

// A stand-in for one GPU, linked in place of the cuda/ folders, that runs the real gpu/ code.
// Queued work runs only when the host waits, and then only what that wait depends on. So a missing
// wait, of the host or between streams, reads stale data. Its memory starts as NaNs, ends at a
// guard page, and faults when the host touches it.

namespace gradsum::emulator {

void enqueue(const Device& stream, std::function<void()> work);

struct Counters {
  /// How often the host has had to wait for queued work.
  std::int64_t waits = 0;
  std::int64_t bytes_to_host = 0;
  std::int64_t bytes_to_gpu = 0;
  /// What is allocated now.
  std::int64_t used_bytes = 0;
};

Counters counters();

/// The size of its memory, which starts as 64 GiB. It may be set below what is in use.
void set_memory_bytes(std::int64_t bytes = std::int64_t{64} << 30);

/// Fills all pinned memory but the staging buffers with NaNs, to show which rows were in it.
void spoil_host_memory();

}  // namespace gradsum::emulator
