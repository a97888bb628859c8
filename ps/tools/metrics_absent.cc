#include "core/src/fail.h"
#include "ps/tools/metrics.h"

namespace gradsum::ps {

MetricsEndpoint serve_metrics(const Address& /*address*/,
                              const std::shared_ptr<const CounterRegistry>& /*registry*/) {
  fail("--metrics: this gradsum-server was built with GRADSUM_WITH_PROMETHEUS=OFF");
}

}  // namespace gradsum::ps
