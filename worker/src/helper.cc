#include "worker/src/helper.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace gradsum::detail {

void Helper::post(std::shared_ptr<Errand> errand) {
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(errand));
  }
  changed_.notify_all();
}

void Helper::run(Errand& errand, bool late) {
  try {
    errand.run(late);
  } catch (...) {
    errand.failure_ = std::current_exception();
  }
}

bool Helper::is_calm(std::unique_lock<std::mutex>& lock) {
  const unsigned before = turns_;
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(before % 2 == 0 ? 100 : 400));
  lock.lock();
  return before % 2 == 0 && turns_ == before;
}

void Helper::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested()) {
    if (!is_calm(lock) || queue_.empty()) continue;
    running_ = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run(*running_, false);
    lock.lock();
    running_ = nullptr;
    changed_.notify_all();
  }
}

void Helper::finish(const Errand& errand) {
  std::unique_lock lock(mutex_);
  const auto waiting = std::ranges::find(queue_, &errand, &std::shared_ptr<Errand>::get);
  if (waiting == queue_.end()) {
    changed_.wait(lock, [&] { return running_.get() != &errand; });
  } else {
    const std::shared_ptr<Errand> own = std::move(*waiting);
    queue_.erase(waiting);
    lock.unlock();
    run(*own, true);
  }
  if (errand.failure_) std::rethrow_exception(errand.failure_);
}

void Helper::finish_all() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  while (!queue_.empty()) {
    const std::shared_ptr<Errand> own = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run(*own, true);
    lock.lock();
  }
  changed_.wait(lock, [&] { return !running_; });
}

}  // namespace gradsum::detail
