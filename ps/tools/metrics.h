#pragma once

#include <memory>

#include "ps/src/metrics/counter_registry.h"
#include "ps/src/tcp/address.h"

namespace gradsum::ps {

struct MetricsEndpoint {
  Address address{};
  /// It serves for as long as this is held.
  std::shared_ptr<void> server{};
};

/// Serves the counters to Prometheus at /metrics, on threads of its own. Throws Error.
MetricsEndpoint serve_metrics(const Address& address,
                              const std::shared_ptr<const CounterRegistry>& registry);

}  // namespace gradsum::ps
