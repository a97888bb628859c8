#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/src/tables/catalog.h"

namespace gradsum::ps {

struct LiveCounters;

/// A shard's counters. Nothing that the shard does depends on them, so it reads the real clock.
class Meter {
 public:
  /// Both outlive it.
  Meter(const ShardOptions& options, const Catalog& catalog);

  void pulled(const Pull& request, const Rows& rows);
  /// A worker's checked step has come.
  void received(int worker, const Step& step);
  /// The same for the gradients of a flush.
  void count_pushes(const Step& step);
  /// The worker has left, so it does not wait for the step that it left with.
  void left(int worker);
  /// A step, or else a flush, is about to be applied.
  void applying(bool flush);
  void applied();
  /// After every request.
  void handled();

  Counted read();

 private:
  using Time = std::chrono::steady_clock::time_point;

  /// A step that some worker has ended and that is not applied yet.
  struct Open {
    std::uint64_t number = 0;
    Time since{};
    int first_worker = 0;
    bool alone = true;
  };

  /// Reads the clock at most once between the start of a request and an apply.
  Time now();
  /// Makes a row of counters for each of the catalog's tables.
  void list_tables();
  void count_usage();

  const ShardOptions& options_;
  const Catalog& catalog_;
  std::shared_ptr<LiveCounters> counters_;
  std::optional<Time> now_;
  std::deque<Open> open_;
  /// When each worker's latest step came.
  std::vector<Time> arrivals_;
  /// The worker whose step came last.
  int latest_ = 0;
  bool flushing_ = false;
  bool pulling_ = false;
};

}  // namespace gradsum::ps
