#include "ps/src/metrics/counter_registry.h"

#include <map>
#include <span>
#include <utility>

namespace gradsum::ps {
namespace {

void append(std::span<const Count> counts, std::vector<std::int64_t>& values) {
  for (const Count& count : counts) values.push_back(count.get());
}

}  // namespace

Reading LiveCounters::read() const {
  std::vector<std::int64_t> of_shard;
  std::vector<std::int64_t> of_tables;
  std::vector<std::int64_t> of_workers;
  std::vector<std::string> names;
  append(counts, of_shard);
  for (const auto& worker : workers) append(worker, of_workers);
  const std::lock_guard lock(mutex);
  for (const Table& table : tables) {
    names.push_back(table.name);
    append(table.counts, of_tables);
  }
  return {shard,
          replica,
          std::move(names),
          {Array(std::move(of_shard)), Array(std::move(of_tables)), Array(std::move(of_workers))}};
}

void CounterRegistry::post(std::weak_ptr<const LiveCounters> counters) {
  const std::lock_guard lock(mutex_);
  std::erase_if(shards_, [](const auto& each) { return each.expired(); });
  shards_.push_back(std::move(counters));
}

std::vector<Reading> CounterRegistry::read() const {
  std::map<std::pair<int, int>, std::shared_ptr<const LiveCounters>> latest;
  {
    const std::lock_guard lock(mutex_);
    for (const std::weak_ptr<const LiveCounters>& each : shards_) {
      if (const auto counters = each.lock())
        latest[{counters->shard, counters->replica}] = counters;
    }
  }
  std::vector<Reading> readings;
  readings.reserve(latest.size());
  for (const auto& [place, counters] : latest) readings.push_back(counters->read());
  return readings;
}

}  // namespace gradsum::ps
