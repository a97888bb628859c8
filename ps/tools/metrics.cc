#include "ps/tools/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <limits>
#include <utility>
#include <variant>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr double ns_per_second = 1e9;

/// A name that ends in _total is a counter's, and any other a gauge's.
struct Metric {
  std::variant<std::int64_t ShardCounters::*, std::int64_t PartCounters::*,
               std::int64_t WaitCounters::*, std::int64_t DiskCounters::*>
      member;
  std::string_view name;
  const char* help;
  double divisor = 1;
};

// clang-format off
constexpr std::array metrics = std::to_array<Metric>({
    {&PartCounters::rows, "rows", "Rows stored"},
    {&PartCounters::waiting_ids, "waiting_ids", "Ids that are short of min_count"},
    {&PartCounters::evicted_rows, "evicted_rows_total", "Rows evicted"},
    {&PartCounters::memory_bytes, "memory_bytes", "Memory held"},
    {&PartCounters::pulled_rows, "pulled_rows_total", "Rows sent to workers"},
    {&PartCounters::pushed_rows, "pushed_rows_total", "Gradient rows received"},
    {&PartCounters::pulled_bytes, "pulled_bytes_total", "Ids and values of pulls"},
    {&PartCounters::pushed_bytes, "pushed_bytes_total", "Ids and values of pushes"},
    {&DiskCounters::rows, "disk_rows", "Rows that are on the spill disk"},
    {&DiskCounters::file_bytes, "disk_file_bytes", "Size of the spill file"},
    {&DiskCounters::hits, "disk_hits_total", "Pulled ids that needed no read of the spill file"},
    {&DiskCounters::misses, "disk_misses_total", "Pulled ids whose rows were in the spill file"},
    {&DiskCounters::read_bytes, "disk_read_bytes_total", "Read from the spill file"},
    {&DiskCounters::written_bytes, "disk_written_bytes_total", "Written to the spill file"},
    {&DiskCounters::wait_ns, "disk_wait_seconds_total",
     "Time for which pulls and steps waited for the spill disk", ns_per_second},
    {&WaitCounters::steps_last, "steps_last_total", "Steps that a worker ended last"},
    {&WaitCounters::waited_for_ns, "waited_for_seconds_total",
     "Time during which another worker had ended a step and this one had not", ns_per_second},
    {&ShardCounters::apply_ns, "apply_seconds_total",
     "Time spent summing gradients and running optimizers", ns_per_second}});
// clang-format on

ClientMetric sample_of(const Reading& reading) {
  ClientMetric sample;
  sample.label = {{"shard", std::to_string(reading.shard)},
                  {"replica", std::to_string(reading.replica)}};
  return sample;
}

void add_samples(const Metric& metric, const Reading& reading, MetricFamily& family) {
  const auto add = [&](std::int64_t count) -> ClientMetric& {
    ClientMetric& sample = family.metric.emplace_back(sample_of(reading));
    sample.counter.value = sample.gauge.value = static_cast<double>(count) / metric.divisor;
    return sample;
  };
  const ShardCounters& counts = reading.counts;
  if (const auto* member = std::get_if<0>(&metric.member)) add(counts.**member);
  const auto* of_part = std::get_if<1>(&metric.member);
  const auto* of_disk = std::get_if<3>(&metric.member);
  for (std::size_t i = 0; (of_part != nullptr || of_disk != nullptr) && i < counts.tables.size();
       ++i) {
    const PartCounters& part = counts.tables[i];
    add(of_part != nullptr ? part.**of_part : part.disk.**of_disk)
        .label.push_back({"table", reading.names[i]});
  }
  for (std::size_t i = 0; metric.member.index() == 2 && i < counts.workers.size(); ++i)
    add(counts.workers[i].*std::get<2>(metric.member))
        .label.push_back({"worker", std::to_string(i)});
}

ClientMetric step_histogram(const Reading& reading) {
  ClientMetric sample = sample_of(reading);
  ClientMetric::Histogram& histogram = sample.histogram;
  histogram.sample_sum = static_cast<double>(reading.counts.step_ns) / ns_per_second;
  for (std::size_t i = 0; i <= step_ns_bounds.size(); ++i) {
    histogram.sample_count += static_cast<std::uint64_t>(reading.step_buckets[i]);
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
