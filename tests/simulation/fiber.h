#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace gradsum::simulation {

/// A function with a stack of its own, so that a worker's blocking calls run on the one thread.
class Fiber {
 public:
  /// `body` does not throw.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// Runs it until it yields or ends.
  void resume();
  /// From inside.
  void yield();
  bool ended() const { return ended_; }

 private:
  static void start();

  std::function<void()> body_;
  std::shared_ptr<std::byte> stack_;
  ucontext_t own_{};
  ucontext_t caller_{};
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace gradsum::simulation
