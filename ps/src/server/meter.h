#pragma once

#include <cstdint>
#include <span>

#include "ps/src/server/catalog.h"

namespace gradsum::ps {

/// A shard's counters. Nothing that the shard does depends on them.
class Meter {
 public:
  /// Both outlive it.
  Meter(const ShardOptions& options, const Catalog& catalog);

  void pulled(const Pull& request, const Rows& rows);
  /// A worker's checked step, or flush, has come.
  void received(int worker, const Step& step);
  /// The step that `worker` has just completed, by coming last, is about to be applied.
  void applying(int worker);
  void applied(std::span<const Step* const> steps);
  /// After every request.
  void handled();

  Counted read() const;

 private:
  const ShardOptions& options_;
  const Catalog& catalog_;
};

}  // namespace gradsum::ps
