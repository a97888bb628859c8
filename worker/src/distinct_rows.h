#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ps/src/protocol/message.h"
#include "worker/src/lookup.h"

namespace gradsum::detail {

class Job;

/// A table, as a pull needs to know it.
struct RowSource {
  /// The most that a request and its reply carry for each id.
  std::size_t id_bytes() const { return sizeof(std::int64_t) + width * element_bytes(wire); }
  /// For a shard's ids from place `first` on.
  ps::Pull request(std::size_t first, ps::Array<std::int64_t> ids) const;

  std::uint32_t table = 0;
  std::size_t width = 0;
  DType wire = DType::float32;
  // These are as in ps::Pull.
  bool stored_only = false;
  bool ahead = false;
  std::uint64_t batch = 0;
};

/// The rows of a lookup's distinct ids: what to ask the shards for, and where their replies have
/// them. Rows that were fetched ahead are asked for twice, the second time only if they have
/// changed.
class DistinctRows {
 public:
  DistinctRows(const Job& job, const RowSource& source, std::shared_ptr<LookupState> lookup);

  const RowSource& source() const { return source_; }
  const std::shared_ptr<LookupState>& lookup() const { return lookup_; }
  bool refreshes() const { return refreshes_; }

  /// Once all rows that were fetched ahead are taken. Requests leave out the ids unless `with_ids`.
  void begin_refresh(bool with_ids);

  /// For a range of the distinct ids that `shard` holds.
  ps::Pull request(int shard, ps::Range range) const;
  /// The reply to that request. Throws Error if it does not fit.
  void take(const Job& job, int shard, ps::Range range, const ps::Rows& reply);

  /// The float32 row of each distinct id whose reply is taken.
  std::span<const float*> rows() const { return rows_; }

 private:
  RowSource source_;
  std::shared_ptr<LookupState> lookup_;
  /// For rows that are fetched ahead: the oldest version that each shard has sent.
  RecycledVector<std::optional<std::uint64_t>> versions_;
  bool refreshes_ = false;
  bool with_ids_ = true;
  std::shared_ptr<std::byte> memory_;
  std::span<const float*> rows_;
  /// What the rows point into.
  RecycledVector<ps::Array<float>> replies_;
};

}  // namespace gradsum::detail
