#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "core/src/recycling.h"

namespace gradsum::detail {

/// Work that a worker's thread leaves to its Helper.
class Errand {
 public:
  virtual ~Errand() = default;

 private:
  friend class Helper;
  /// It is `late` if the helper has not come to it, and the worker runs it.
  virtual void run(bool late) = 0;

  std::exception_ptr failure_;
};

/// A thread that runs errands in order while the worker's model computes. It starts with the first.
/// The worker never waits for one that has not begun, but runs it itself. Only the worker's thread
/// calls.
class Helper {
 public:
  /// Marks work of the worker's own on a batch. That keeps the shards busy too, so an errand would
  /// take a processor from one of them.
  class Rush {
   public:
    explicit Rush(Helper* helper) : helper_(helper) { turn(); }
    Rush(const Rush&) = delete;
    Rush& operator=(const Rush&) = delete;
    ~Rush() { turn(); }

   private:
    void turn() const {
      if (helper_ != nullptr) helper_->turns_.fetch_add(1, std::memory_order_relaxed);
    }

    Helper* helper_;
  };

  void post(std::shared_ptr<Errand> errand);
  /// Returns when `errand` has run, and throws what that has thrown.
  void finish(const Errand& errand);
  /// The same for all, but it throws nothing.
  void finish_all();

 private:
  void serve(const std::stop_token& stop);
  /// Waits briefly, and says whether there has been no Rush meanwhile.
  bool is_calm(std::unique_lock<std::mutex>& lock);
  static void run(Errand& errand, bool late);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  RecycledList<std::shared_ptr<Errand>> queue_;
  /// The one that the thread is running.
  std::shared_ptr<Errand> running_;
  /// Odd during a Rush.
  std::atomic<unsigned> turns_ = 0;
  std::jthread thread_;
};

}  // namespace gradsum::detail
