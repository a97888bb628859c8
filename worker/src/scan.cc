#include "worker/src/scan.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "worker/src/job.h"
#include "worker/src/table_state.h"

namespace gradsum::detail {

std::size_t batch_rows_of(const ScanOptions& options, const TableOptions& table) {
  const std::int64_t usual = std::max<std::int64_t>(1, (4 << 20) / (8 + 4 * table.dim));
  const std::int64_t rows = options.batch_rows.value_or(usual);
  if (rows < 1) fail("scan: expected batch_rows of at least 1, got {}", rows);
  return static_cast<std::size_t>(std::min(rows, 4 * usual));
}

ShardWalk::ShardWalk(std::shared_ptr<TableState> table, const ScanOptions& options)
    : table_(std::move(table)),
      batch_rows_(static_cast<std::uint32_t>(batch_rows_of(options, table_->options()))) {}

std::optional<Scan::Batch> ShardWalk::operator()() {
  const std::shared_ptr<Job> job = table_->job();
  job->finish_steps();
  const TableOptions& options = table_->options();
  while (shard_ < job->shards()) {
    const auto listed = job->ask_one<ps::ListedIds>(
        "scan", shard_, ps::ListIds{table_->number(), from_, batch_rows_, true});
    if (from_ == 0) failovers_ = job->node().failovers();
    if (job->node().failovers() != failovers_)
      fail("scan: a replica has taken over, which has its rows in another order; scan again");
    const std::int64_t count = std::ssize(listed.ids);
    if (std::ssize(listed.rows) != count * options.dim)
      fail("scan: expected {} rows of {} values from server {}", count, options.dim, shard_);
    from_ = listed.next;
    if (from_ == 0) ++shard_;
    if (count == 0) continue;
    const Tensor rows = Tensor::borrow(listed.rows.data(), {count, options.dim});
    return Scan::Batch{Tensor::borrow(listed.ids.data(), {count}).clone(),
                       as_on_wire(rows.clone(), options.wire)};
  }
  return std::nullopt;
}

}  // namespace gradsum::detail
