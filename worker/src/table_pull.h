#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ps/src/client/client.h"
#include "worker/src/distinct_rows.h"
#include "worker/src/future.h"

namespace gradsum::detail {

/// The calls of one table's pull. A large one is several, each for one piece of every shard's ids.
/// So the shards gather the first pieces while the worker still deduplicates, and the last while it
/// already uses the first.
class PullCalls {
 public:
  /// Takes the `distinct` ids that have been found so far, and sends each piece that they fill.
  void send_first(Job& job, const RowSource& source, std::span<const std::int64_t> distinct);
  /// Comes before the calls below.
  void send_rest(Job& job, DistinctRows rows);

  std::size_t pieces() const { return calls_.size(); }
  ps::Range range_of(std::size_t piece, int shard) const;
  /// Waits for a piece and takes its rows. Throws Error if a shard has refused it.
  void finish(const Job& job, std::size_t piece);
  DistinctRows& rows() { return rows_.value(); }

 private:
  /// How many of a shard's ids the pieces before this one have.
  std::size_t before(std::size_t piece, int shard) const {
    return piece == 0 ? 0 : ends_[(piece - 1) * shards_ + shard];
  }
  /// Sends a piece with `count(shard)` more ids of each shard. `request` gets a shard and the range
  /// among its own ids.
  template <class Count, class Request>
  void send(Job& job, const RowSource& source, const Count& count, const Request& request);

  std::optional<DistinctRows> rows_;
  RecycledVector<std::shared_ptr<const ps::Call>> calls_;
  int shards_ = 0;
  /// By piece and then shard.
  RecycledVector<std::size_t> ends_;
  std::size_t ids_sent_ = 0;
};

/// Sends what `calls` has not asked for yet. The result has one row for each id.
std::shared_ptr<FutureState> pull_rows(Job& job, DistinctRows rows, PullCalls calls = {});

/// Asks every shard which ids have a row. They ascend.
std::vector<std::int64_t> list_ids(Job& job, std::uint32_t table);

/// From the rows of a lookup's distinct ids to one for each id, on the ids' device. To a GPU only
/// the distinct ones cross. `out` is as for FutureState::get.
Tensor expand(Job& job, const LookupState& lookup, std::span<const float* const> rows,
              std::size_t width, const Tensor& out);

}  // namespace gradsum::detail
