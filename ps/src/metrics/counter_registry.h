#pragma once

#include <gradsum/ps/shard_counters.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace gradsum::ps {

class Timeline;

constexpr std::array<std::int64_t, 12> step_ns_bounds = {
    30'000,     100'000,     300'000,     1'000'000,     3'000'000,     10'000'000,
    30'000'000, 100'000'000, 300'000'000, 1'000'000'000, 3'000'000'000, 10'000'000'000};

/// All that is counted of one replica of a shard.
struct Reading {
  int shard = 0;
  int replica = 0;
  /// Of its tables.
  std::vector<std::string> names{};
  ShardCounters counts{};
  /// The steps that took up to each bound and more than the one before, and then the longer ones.
  std::array<std::int64_t, step_ns_bounds.size() + 1> step_buckets{};
};

/// A Reading that the shard's Meter keeps current, and that other threads may copy.
struct LiveCounters {
  mutable std::mutex mutex;
  Reading reading;
};

/// The counters of all shards in a process, and its timeline. For any thread.
class CounterRegistry {
 public:
  explicit CounterRegistry(std::shared_ptr<Timeline> timeline = nullptr)
      : timeline_(std::move(timeline)) {}

  /// May be null.
  Timeline* timeline() const { return timeline_.get(); }

  /// They are listed for as long as they exist, or until a later job's take their place.
  void post(const std::shared_ptr<const LiveCounters>& counters) {
    const std::lock_guard lock(mutex_);
    shards_[{counters->reading.shard, counters->reading.replica}] = counters;
  }

  /// By shard and replica.
  std::vector<Reading> read() const {
    const std::lock_guard lock(mutex_);
    std::vector<Reading> readings;
    for (const auto& [place, each] : shards_) {
      const std::shared_ptr<const LiveCounters> counters = each.lock();
      if (!counters) continue;
      const std::lock_guard own(counters->mutex);
      readings.push_back(counters->reading);
    }
    return readings;
  }

 private:
  std::shared_ptr<Timeline> timeline_;
  mutable std::mutex mutex_;
  std::map<std::pair<int, int>, std::weak_ptr<const LiveCounters>> shards_;
};

}  // namespace gradsum::ps
