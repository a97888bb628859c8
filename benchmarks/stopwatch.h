#pragma once

#include <chrono>
#include <utility>

namespace gradsum::bench {

class Stopwatch {
 public:
  /// The time since the last lap, or since the watch was made.
  double lap_ms() {
    const Clock::time_point start = std::exchange(start_, Clock::now());
    return std::chrono::duration<double, std::milli>(start_ - start).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace gradsum::bench
