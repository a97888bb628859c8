#include "ps/tools/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <limits>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr double ns_per_second = 1e9;

enum class Of : std::uint8_t { shard, table, worker };

/// A name that ends in _total is a counter's, and any other a gauge's.
struct Metric {
  Of of;
  std::size_t place;
  std::string_view name;
  const char* help;
  double divisor = 1;
};

// clang-format off
constexpr std::array metrics = std::to_array<Metric>({
    {Of::table, table_count::rows, "rows", "Rows stored"},
    {Of::table, table_count::waiting_ids, "waiting_ids", "Ids that are short of min_count"},
    {Of::table, table_count::evicted_rows, "evicted_rows_total", "Rows evicted"},
    {Of::table, table_count::memory_bytes, "memory_bytes", "Memory held"},
    {Of::table, table_count::pulled_rows, "pulled_rows_total", "Rows sent to workers"},
    {Of::table, table_count::pushed_rows, "pushed_rows_total", "Gradient rows received"},
    {Of::table, table_count::pulled_bytes, "pulled_bytes_total", "Ids and values of pulls"},
    {Of::table, table_count::pushed_bytes, "pushed_bytes_total", "Ids and values of pushes"},
    {Of::worker, worker_count::steps_last, "steps_last_total", "Steps that a worker ended last"},
    {Of::worker, worker_count::waited_for_ns, "waited_for_seconds_total",
     "Time during which another worker had ended a step and this one had not", ns_per_second},
    {Of::shard, shard_count::apply_ns, "apply_seconds_total",
     "Time spent summing gradients and running optimizers", ns_per_second}});
// clang-format on

ClientMetric sample_of(const Reading& reading) {
  ClientMetric sample;
  sample.label = {{"shard", std::to_string(reading.shard)},
                  {"replica", std::to_string(reading.replica)}};
  return sample;
}

void add_samples(const Metric& metric, const Reading& reading, MetricFamily& family) {
  const auto add = [&](const Array<std::int64_t>& counts, std::size_t first) -> ClientMetric& {
    ClientMetric& sample = family.metric.emplace_back(sample_of(reading));
    sample.counter.value = sample.gauge.value =
        static_cast<double>(counts.data()[first + metric.place]) / metric.divisor;
    return sample;
  };
  const Counted& counts = reading.counts;
  if (metric.of == Of::shard) add(counts.shard, 0);
  if (metric.of == Of::table) {
    for (std::size_t i = 0; i < reading.names.size(); ++i) {
      add(counts.tables, i * table_count::size).label.push_back({"table", reading.names[i]});
    }
  }
  if (metric.of == Of::worker) {
    for (std::size_t i = 0; i < counts.workers.size() / worker_count::size; ++i) {
      add(counts.workers, i * worker_count::size).label.push_back({"worker", std::to_string(i)});
    }
  }
}

ClientMetric step_histogram(const Reading& reading) {
  ClientMetric sample = sample_of(reading);
  ClientMetric::Histogram& histogram = sample.histogram;
  const std::int64_t* counts = reading.counts.shard.data();
  histogram.sample_sum = static_cast<double>(counts[shard_count::step_ns]) / ns_per_second;
  for (std::size_t i = 0; i <= step_ns_bounds.size(); ++i) {
    histogram.sample_count += static_cast<std::uint64_t>(counts[shard_count::buckets + i]);
    const double bound = i < step_ns_bounds.size()
                             ? static_cast<double>(step_ns_bounds[i]) / ns_per_second
                             : std::numeric_limits<double>::infinity();
    histogram.bucket.push_back({histogram.sample_count, bound});
  }
  return sample;
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(std::shared_ptr<const CounterRegistry> registry)
      : registry_(std::move(registry)) {}

  std::vector<MetricFamily> Collect() const override {
    const std::vector<Reading> readings = registry_->read();
    std::vector<MetricFamily> families;
    for (const Metric& metric : metrics) {
      families.push_back({fmt::format("gradsum_{}", metric.name),
                          metric.help,
                          metric.name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
                          {}});
      for (const Reading& reading : readings) add_samples(metric, reading, families.back());
    }
    families.push_back({"gradsum_step_seconds",
                        "From the first worker's step arriving until all are applied",
                        MetricType::Histogram,
                        {}});
    for (const Reading& reading : readings)
      families.back().metric.push_back(step_histogram(reading));
    return families;
  }

 private:
  std::shared_ptr<const CounterRegistry> registry_;
};

struct Exporter {
  Exporter(const Address& address, const std::shared_ptr<const CounterRegistry>& registry)
      : collector(std::make_shared<Collector>(registry)), exposer(to_string(address)) {
    exposer.RegisterCollectable(collector);
  }

  std::shared_ptr<Collector> collector;
  prometheus::Exposer exposer;
};

}  // namespace

MetricsEndpoint serve_metrics(const Address& address,
                              const std::shared_ptr<const CounterRegistry>& registry) {
  try {
    const auto exporter = std::make_shared<Exporter>(address, registry);
    const auto port = static_cast<std::uint16_t>(exporter->exposer.GetListeningPorts().at(0));
    return {{address.host, port}, exporter};
  } catch (const std::runtime_error&) {
    // The library does not say which.
    fail(
        "--metrics: cannot listen on {}: the port is taken or forbidden, or the host is not an "
        "IPv4 address of this one",
        to_string(address));
  }
}

}  // namespace gradsum::ps
