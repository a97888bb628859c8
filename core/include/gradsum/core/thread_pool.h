#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace gradsum {

/// Threads that kernels share. Idle threads sleep.
class ThreadPool {
 public:
  /// `threads` counts the caller, so 1 starts none. 0 means one for each processor in the calling
  /// thread's affinity mask.
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const;

  /// Calls task(0) to task(count - 1), in any order, on the pool's threads and the caller's, and
  /// returns when all have ended. If some throw, one of the exceptions is rethrown. Any thread may
  /// call it, a task included: while the pool is busy, the caller runs its tasks alone.
  void run(std::int64_t count, const std::function<void(std::int64_t)>& task);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradsum
