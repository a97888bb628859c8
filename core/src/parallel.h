#pragma once

#include <gradsum/core/thread_pool.h>

#include <algorithm>
#include <cstddef>
#include <functional>

namespace gradsum {

/// The number of processors in the calling thread's affinity mask.
int allowed_processors();

/// Waking a thread costs about as much as streaming this many bytes.
constexpr std::size_t task_bytes_min = std::size_t{256} << 10;

/// How many items of `item_bytes` are worth a task.
constexpr std::size_t grain_for(std::size_t item_bytes) {
  return std::max<std::size_t>(1, task_bytes_min / std::max<std::size_t>(item_bytes, 1));
}

/// Covers [0, count) with calls to body(begin, end), each but the last a multiple of `grain` long.
/// The cuts depend on the pool, which may be null, so results must not depend on them.
template <class Body>
void parallel_for(ThreadPool* pool, std::size_t count, std::size_t grain, const Body& body) {
  if (pool == nullptr || pool->size() == 1 || count < 2 * grain) {
    if (count > 0) body(std::size_t{0}, count);
    return;
  }
  // Several tasks for each thread, so that one that starts late or runs slowly holds nobody up.
  const std::size_t tasks_max = 4 * static_cast<std::size_t>(pool->size());
  const std::size_t length = ((count + grain - 1) / grain + tasks_max - 1) / tasks_max * grain;
  const auto task = [&](std::int64_t index) {
    const std::size_t begin = static_cast<std::size_t>(index) * length;
    body(begin, std::min(count, begin + length));
  };
  pool->run(static_cast<std::int64_t>((count + length - 1) / length), std::cref(task));
}

}  // namespace gradsum
