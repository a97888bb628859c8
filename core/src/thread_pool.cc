#include <gradsum/core/thread_pool.h>

#include <sched.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/src/fail.h"
#include "core/src/parallel.h"

namespace gradsum {
namespace {

constexpr int threads_max = 1024;

struct Batch {
  /// Runs tasks until none is left to claim.
  void work() {
    for (std::int64_t index = next++; index < count; index = next++) {
      try {
        task(index);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  }

  const std::function<void(std::int64_t)>& task;
  const std::int64_t count;
  std::atomic<std::int64_t> next{0};
  std::atomic<int> helpers{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};
};

}  // namespace

int allowed_processors() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

class ThreadPool::Impl {
 public:
  explicit Impl(int threads) {
    for (int i = 1; i < threads; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { help(stop); });
    }
  }

  int size() const { return static_cast<int>(threads_.size()) + 1; }

  void run(Batch& batch) {
    const bool shared = !threads_.empty() && batch.count > 1 && offer(batch);
    batch.work();
    if (!shared) return;
    {
      const std::lock_guard lock(mutex_);
      batch_ = nullptr;
    }
    // Each helper is within its last task, so this is shorter than a sleep would be.
    while (batch.helpers > 0) std::this_thread::yield();
  }

 private:
  bool offer(Batch& batch) {
    {
      const std::lock_guard lock(mutex_);
      if (batch_ != nullptr) return false;
      batch_ = &batch;
    }
    offered_.notify_all();
    return true;
  }

  void help(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (offered_.wait(lock, stop, [&] { return batch_ && batch_->next < batch_->count; })) {
      Batch& batch = *batch_;
      ++batch.helpers;
      lock.unlock();
      batch.work();
      --batch.helpers;
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any offered_;
  Batch* batch_ = nullptr;
  std::vector<std::jthread> threads_;
};

ThreadPool::ThreadPool(int threads) {
  if (threads < 0 || threads > threads_max) {
    fail("ThreadPool: expected 0 to {} threads, got {}", threads_max, threads);
  }
  try {
    impl_ = std::make_unique<Impl>(threads == 0 ? allowed_processors() : threads);
  } catch (const std::system_error& error) {
    fail("ThreadPool: cannot start a thread: {}", error.what());
  }
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return impl_->size(); }

void ThreadPool::run(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  Batch batch{task, count};
  impl_->run(batch);
  if (batch.failure) std::rethrow_exception(batch.failure);
}

}  // namespace gradsum
