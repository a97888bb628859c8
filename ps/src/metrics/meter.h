#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ps/src/metrics/counter_registry.h"
#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

/// A shard's counters. Nothing that the shard does depends on them, so it reads the real clock.
class Meter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Both outlive it.
  Meter(const ShardOptions& options, const Catalog& catalog);

  void pulled(const Pull& request, const Rows& rows);
  /// The worker of its own process has moved so many rows of a table on a GPU, with no message.
  void count_on_gpu(std::uint32_t number, std::int64_t pulled, std::int64_t pushed);
  /// A worker's checked step has come.
  void received(int worker, const Step& step);
  /// The same for the gradients of a flush.
  void count_pushes(const Step& step);
  /// The worker has left, so it does not wait for the step that it left with.
  void left(int worker);
  /// Reads the clock at most once between the start of a request and an apply.
  Time now();
  /// A step, or else a flush, has been applied since `start`.
  void applied(Time start, bool flush);
  /// After every request.
  void handled();

  ShardCounters read();

 private:
  /// A step that some worker has ended and that is not applied yet.
  struct Open {
    std::uint64_t number = 0;
    Time since{};
    int first_worker = 0;
    bool alone = true;
  };

  /// Lists the catalog's tables and their sizes. The caller holds the lock.
  void count_usage();
  /// One table's counters. The caller holds the lock.
  PartCounters& table(std::uint32_t number);

  const ShardOptions& options_;
  const Catalog& catalog_;
  std::shared_ptr<LiveCounters> live_ = std::make_shared<LiveCounters>();
  ShardCounters& counts_ = live_->reading.counts;
  std::optional<Time> now_;
  RecycledDeque<Open> open_;
  /// When each worker's latest step came.
  std::vector<Time> arrivals_;
  /// The worker whose step came last.
  int latest_ = 0;
  bool pulling_ = false;
};

}  // namespace gradsum::ps
