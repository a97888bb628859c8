#pragma once

#include <gradsum/ps/table_options.h>
#include <gradsum/worker/scan.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace gradsum::detail {

class TableState;

std::size_t batch_rows_of(const ScanOptions& options, const TableOptions& table);

/// A scan of a job's table, shard by shard.
class ShardWalk {
 public:
  ShardWalk(std::shared_ptr<TableState> table, const ScanOptions& options);

  std::optional<Scan::Batch> operator()();

 private:
  std::shared_ptr<TableState> table_;
  std::uint32_t batch_rows_;
  int shard_ = 0;
  /// See ps::ListIds.
  std::uint64_t from_ = 0;
  /// The job's count when the walk of this shard began.
  std::uint64_t failovers_ = 0;
};

}  // namespace gradsum::detail
