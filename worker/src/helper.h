#pragma once

#include <condition_variable>
#include <exception>
#include <thread>

#include <memory>
#include <mutex>

#include "core/src/recycling.h"

namespace gradsum::detail {

/// Work that a worker's thread leaves to its Helper.
class Errand {
 public:
  virtual ~Errand() = default;

 private:
  friend class Helper;
  virtual void run() = 0;

  std::exception_ptr failure_;
};

/// A thread that runs errands in order while the worker computes. It starts with the first. The
/// worker never waits for one that has not begun, but runs it itself. Only the worker's thread
/// calls.
class Helper {
 public:
  void post(std::shared_ptr<Errand> errand);
  /// Returns when `errand` has run, and throws what that has thrown.
  void finish(const Errand& errand);
  /// The same for all, but it throws nothing.
  void finish_all();

 private:
  void serve(const std::stop_token& stop);
  static void run(Errand& errand);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  RecycledList<std::shared_ptr<Errand>> queue_;
  /// The one that the thread is running.
  std::shared_ptr<Errand> running_;
  std::jthread thread_;
};

}  // namespace gradsum::detail
