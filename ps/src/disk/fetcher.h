#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace gradsum::ps {

/// Runs reads in turn on a thread, which starts with the first, so that the shard goes on
/// meanwhile.
class Fetcher {
 public:
  std::future<void> start(std::function<void()> read) {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&Fetcher::serve, this));
    wake_.notify_one();
    return waiting_.emplace_back(std::move(read)).get_future();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
      std::packaged_task<void()> read = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      read();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::packaged_task<void()>> waiting_;
  std::jthread thread_;
};

}  // namespace gradsum::ps
