#include "worker/src/gpu/late_checks.h"

#include <utility>

namespace gradsum::detail {

void LateChecks::add(std::shared_ptr<const gpu::Readback> numbers, Check check) {
  // Each holds a page of pinned memory.
  constexpr std::size_t pending_max = 2048;
  make(pending_.size() >= pending_max);
  pending_.push_back({std::move(numbers), std::move(check)});
}

void LateChecks::make(bool wait) {
  // The others come before it on their stream, so this is the only wait.
  if (wait && !pending_.empty()) pending_.back().numbers->get();
  for (; !pending_.empty() && (wait || pending_.front().numbers->ready()); pending_.pop_front()) {
    const auto& [numbers, check] = pending_.front();
    const std::span<const std::int64_t> values = numbers->get();
    try {
      if (check) check(values);
    } catch (const Error& error) {
      if (!failure_) failure_ = error;
    }
  }
}

void LateChecks::run(bool wait) {
  make(wait);
  if (failure_) throw Error(std::exchange(failure_, std::nullopt).value());
}

}  // namespace gradsum::detail
