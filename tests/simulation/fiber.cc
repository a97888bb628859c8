#include "tests/simulation/fiber.h"

#include <utility>

#include "core/src/memory.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace gradsum::simulation {
namespace {

constexpr std::size_t stack_bytes = std::size_t{1} << 20;

/// makecontext passes no pointer.
Fiber* resumed = nullptr;

// AddressSanitizer has to be told which stack is in use.
#ifdef __SANITIZE_ADDRESS__
void leave_for(const void* stack, std::size_t bytes) {
  static void* unused = nullptr;
  __sanitizer_start_switch_fiber(&unused, stack, bytes);
}
void arrive_from(const void** stack, std::size_t* bytes) {
  __sanitizer_finish_switch_fiber(nullptr, stack, bytes);
}
#else
void leave_for(const void* /*stack*/, std::size_t /*bytes*/) {}
void arrive_from(const void** /*stack*/, std::size_t* /*bytes*/) {}
#endif

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)), stack_(map_zeros(stack_bytes, Pages::small)) {
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = stack_bytes};
  makecontext(&own_, start, 0);
}

void Fiber::start() {
  Fiber& self = *resumed;
  arrive_from(&self.caller_stack_, &self.caller_stack_bytes_);
  self.body_();
  self.ended_ = true;
  self.yield();
}

void Fiber::resume() {
  resumed = this;
  leave_for(stack_.get(), stack_bytes);
  swapcontext(&caller_, &own_);
  arrive_from(nullptr, nullptr);
}

void Fiber::yield() {
  leave_for(caller_stack_, caller_stack_bytes_);
  swapcontext(&own_, &caller_);
  arrive_from(&caller_stack_, &caller_stack_bytes_);
}

}  // namespace gradsum::simulation
