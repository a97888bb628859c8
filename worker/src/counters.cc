#include "worker/src/counters.h"

#include "core/src/fail.h"
#include "ps/src/protocol/counter_layout.h"
#include "worker/src/job.h"
#include "worker/src/variable.h"

namespace gradsum::detail {
namespace {

PartCounters part_from(const std::int64_t* row) {
  namespace at = ps::table_count;
  return {.rows = row[at::rows],
          .waiting_ids = row[at::waiting_ids],
          .evicted_rows = row[at::evicted_rows],
          .memory_bytes = row[at::memory_bytes],
          .pulled_rows = row[at::pulled_rows],
          .pushed_rows = row[at::pushed_rows],
          .pulled_bytes = row[at::pulled_bytes],
          .pushed_bytes = row[at::pushed_bytes]};
}

ShardCounters shard_from(const ps::Counted& counted, std::size_t tables) {
  const std::int64_t* own = counted.shard.data();
  ShardCounters shard = {.steps = own[ps::shard_count::steps],
                         .step_ns = own[ps::shard_count::step_ns],
                         .step_ns_max = own[ps::shard_count::step_ns_max],
                         .apply_ns = own[ps::shard_count::apply_ns]};
  for (std::size_t table = 0; table < tables; ++table) {
    shard.tables.push_back(part_from(counted.tables.data() + (table * ps::table_count::size)));
  }
  for (std::size_t first = 0; first < counted.workers.size(); first += ps::worker_count::size) {
    const std::int64_t* row = counted.workers.data() + first;
    shard.workers.push_back(
        {row[ps::worker_count::steps_last], row[ps::worker_count::waited_for_ns]});
  }
  return shard;
}

}  // namespace

Counters read_counters(Job& job) {
  const auto call = job.node().start("counters", job.to_all_shards(ps::ReadCounters{}), 0);
  job.complete(*call);
  Counters counters;
  for (const std::shared_ptr<Variable>& variable : job.variables()) {
    const Tally& tally = variable->tally();
    counters.tables.push_back({.name = variable->name(),
                               .pulled_ids = tally.pulled_ids,
                               .pulled_distinct = tally.pulled_distinct,
                               .pushed_ids = tally.pushed_ids,
                               .pushed_distinct = tally.pushed_distinct,
                               .cache_hits = tally.cache_hits});
  }
  const std::size_t tables = counters.tables.size();
  const auto workers = static_cast<std::size_t>(job.workers());
  for (const ps::Reply& reply : call->replies) {
    const auto* counted = std::get_if<ps::Counted>(&reply);
    // A shard has one table more if another shard refused it.
    if (counted == nullptr || counted->shard.size() != ps::shard_count::size ||
        counted->tables.size() < tables * ps::table_count::size ||
        counted->workers.size() != workers * ps::worker_count::size) {
      fail("counters: server {} did not send those of {} tables and {} workers",
           counters.shards.size(), tables, workers);
    }
    counters.shards.push_back(shard_from(*counted, tables));
  }
  return counters;
}

}  // namespace gradsum::detail
