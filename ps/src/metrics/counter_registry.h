#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ps/src/protocol/counter_layout.h"
#include "ps/src/protocol/message.h"

namespace gradsum::ps {

class Timeline;

/// Written by one thread and read by any, so it needs no locked instruction.
class Count {
 public:
  std::int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::int64_t value) { value_.store(value, std::memory_order_relaxed); }
  void add(std::int64_t more) { set(get() + more); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

/// A copy of one shard's counters.
struct Reading {
  int shard = 0;
  int replica = 0;
  /// Of its tables.
  std::vector<std::string> names{};
  Counted counts{};
};

/// One shard's counters, which only its Meter writes.
struct LiveCounters {
  struct Table {
    std::string name;
    std::array<Count, table_count::size> counts;
  };

  /// For any thread.
  Reading read() const;

  int shard = 0;
  int replica = 0;
  std::array<Count, shard_count::size> counts;
  std::vector<std::array<Count, worker_count::size>> workers;
  /// The writer takes it only to add or rename a table.
  mutable std::mutex mutex;
  std::deque<Table> tables;
};

/// The counters of all shards in a process, and its timeline. For any thread.
class CounterRegistry {
 public:
  explicit CounterRegistry(std::shared_ptr<Timeline> timeline = nullptr)
      : timeline_(std::move(timeline)) {}

  /// May be null.
  Timeline* timeline() const { return timeline_.get(); }

  /// They are listed for as long as they exist.
  void post(std::weak_ptr<const LiveCounters> counters);
  /// By shard and replica. Where two jobs' shards have the same numbers, it is the later one's.
  std::vector<Reading> read() const;

 private:
  std::shared_ptr<Timeline> timeline_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<const LiveCounters>> shards_;
};

}  // namespace gradsum::ps
