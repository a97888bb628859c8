#pragma once

#include <gradsum/core/tensor.h>

#include <cstdint>

#include "benchmarks/stopwatch.h"

// The raw transfers that gradsum is held against: bytes go to another process and come back. A Link
// has blocking send(data, bytes) and receive(data, bytes), and idle(), which waits for a message
// without using the processor.

namespace gradsum::bench {

struct EchoPlan {
  std::int64_t floats = 0;
  /// 0 ends the echo.
  std::int64_t trips = 0;
};

template <class Link>
void echo(const Link& link) {
  Tensor buffer;
  while (true) {
    EchoPlan plan;
    link.idle();
    link.receive(&plan, sizeof plan);
    if (plan.trips == 0) return;
    if (buffer.size() != plan.floats) buffer = Tensor::full({plan.floats}, 1);
    link.send(&plan, sizeof plan);
    const auto bytes = static_cast<std::size_t>(plan.floats) * sizeof(float);
    for (std::int64_t trip = 0; trip < plan.trips; ++trip) {
      link.receive(buffer.address(), bytes);
      link.send(buffer.address(), bytes);
    }
  }
}

/// The clock starts when the other side is awake and has its buffer.
template <class Link>
double round_trip_ms(const Link& link, const Tensor& out, const Tensor& back, std::int64_t trips) {
  EchoPlan plan = {out.size(), trips};
  link.send(&plan, sizeof plan);
  link.receive(&plan, sizeof plan);
  const auto bytes = static_cast<std::size_t>(plan.floats) * sizeof(float);
  Stopwatch watch;
  for (std::int64_t trip = 0; trip < trips; ++trip) {
    link.send(out.address(), bytes);
    link.receive(back.address(), bytes);
  }
  return watch.lap_ms() / static_cast<double>(trips);
}

template <class Link>
void end_echo(const Link& link) {
  const EchoPlan plan;
  link.send(&plan, sizeof plan);
}

}  // namespace gradsum::bench
