#include "worker/src/distinct_rows.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/narrow.h"
#include "worker/src/future.h"
#include "worker/src/job.h"

namespace gradsum::detail {

ps::Pull RowSource::request(std::size_t first, ps::Array<std::int64_t> ids) const {
  const ps::BatchPart part = {batch, static_cast<std::uint32_t>(first),
                              static_cast<std::uint32_t>(ids.size())};
  return {table, std::move(ids), stored_only, part, ahead};
}

DistinctRows::DistinctRows(const Job& job, const RowSource& source,
                           std::shared_ptr<LookupState> lookup)
    : source_(source),
      lookup_(std::move(lookup)),
      versions_(source.ahead ? static_cast<std::size_t>(job.shards()) : 0),
      memory_(job.buffers().allocate(lookup_->grouping.distinct().size() * sizeof(float*))),
      rows_(reinterpret_cast<const float**>(memory_.get()), lookup_->grouping.distinct().size()) {}

void DistinctRows::begin_refresh(bool with_ids) {
  source_.ahead = false;
  refreshes_ = true;
  with_ids_ = with_ids;
}

ps::Pull DistinctRows::request(int shard, ps::Range range) const {
  const std::span<const std::int64_t> ids =
      lookup_->grouping.distinct().subspan(range.begin, range.size());
  ps::Pull pull = source_.request(range.begin - lookup_->range(shard).begin, {lookup_, ids});
  if (!with_ids_) pull.ids = {};
  if (refreshes_) pull.since = versions_[shard];
  return pull;
}

void DistinctRows::take(const Job& job, int shard, ps::Range range, const ps::Rows& reply) {
  const std::size_t width = source_.width;
  const std::span<const std::uint32_t> changed = reply.changed.span();
  const std::size_t count = refreshes_ ? changed.size() : range.size();
  require_values(reply, shard, count * width, source_.wire);
  const float* values =
      replies_
          .emplace_back(source_.wire == DType::float32
                            ? reply.values
                            : ps::widen(reply.narrow.span(), source_.wire, job.buffers()))
          .data();
  const std::span<const float*> rows = rows_.subspan(range.begin, range.size());
  if (refreshes_) {
    for (std::size_t i = 0; i < count; ++i) {
      if (changed[i] >= rows.size())
        fail("pull: server {} sent a row that was not asked for", shard);
      rows[changed[i]] = values + i * width;
    }
    return;
  }
  for (std::size_t i = 0; i < count; ++i) rows[i] = values + i * width;
  if (versions_.empty()) return;
  // After a failover among the pieces, no version stands for all of them. No shard knows version 0.
  const std::uint64_t other = versions_[shard].value_or(reply.version);
  const bool same_copy = other / ps::versions_of_copy == reply.version / ps::versions_of_copy;
  versions_[shard] = same_copy ? std::min(other, reply.version) : 0;
}

}  // namespace gradsum::detail
