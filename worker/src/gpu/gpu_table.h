#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ps/src/storage/gpu_rows.h"
#include "worker/src/gpu/gpu_gradient.h"
#include "worker/src/job.h"

namespace gradsum::detail {

class TableState;

/// Why this job can have no table on a GPU, or null.
const char* gpu_obstacle(const Job& job);
/// Throws Error, naming the conflict, unless the job can have this table where its options say.
void require_placeable(const TableOptions& table, const Job& job);

/// What a TableState has more if its table is on a GPU: the step's pushes, which stay on the GPU,
/// and the way to the shard of this process.
class GpuTable {
 public:
  /// `table` owns it.
  explicit GpuTable(TableState& table) : table_(table) {}

  TableState& table() const { return table_; }
  /// Calls `work` with the rows of this process's shard, which nothing else uses meanwhile.
  template <class Work>
  auto with_rows(const Job& job, const Work& work) const {
    const auto held = job.node().hold();
    return work(own_rows(job));
  }
  /// Tells that shard's counters of rows that no message has carried.
  void count_rows(const Job& job, std::int64_t pulled, std::int64_t pushed) const;

  /// Whether some of its rows may be on a host. If not, a prefetch has nothing to bring.
  bool spans_host(const Job& job) const;
  /// Starts to bring the lookup's rows from the hosts to the GPUs.
  void prefetch(Job& job, std::shared_ptr<LookupState> lookup);
  /// After the work of a pull is queued.
  void note_pull(Job& job, const std::shared_ptr<LookupState>& lookup);

  /// The sum of some gradients, on either kind of device. It waits until their sizes are known.
  GpuGradient merge(std::span<const StepGradient::Push> gradients) const;
  /// Waits. Throws Error if it has a bad id or value, or would make the step's sum too large.
  void require_pushable(const GpuGradient& gradient) const;
  /// It is checked by check_pushes(), if not before.
  void push(std::shared_ptr<const GpuGradient> gradient);
  /// Waits. Discards the pushes that require_pushable would refuse.
  void check_pushes();
  /// Why those were discarded, since the last call.
  std::vector<std::string> take_refusals() { return std::exchange(refusals_, {}); }
  bool pushed() const { return !pushes_.empty() || total_; }
  void discard_pushes();

  /// The sum of the step's checked pushes, if there are any, which it gives up.
  std::optional<GpuGradient> take_sum();
  /// What this worker's Update carries to its own shard.
  void set_total(const GpuGradient& total);
  std::shared_ptr<const gpu::RowSums> take_total() { return std::exchange(total_, nullptr); }

 private:
  ps::GpuRows& own_rows(const Job& job) const;
  void bring_near(Job& job, const std::shared_ptr<LookupState>& lookup) const;
  void require_below_limit(const GpuGradient& gradient) const;

  TableState& table_;
  /// Prefetches that wait for the step's pull, which would otherwise wait for them.
  std::vector<std::shared_ptr<LookupState>> ahead_;
  std::optional<std::uint64_t> pulled_in_step_;

  std::vector<StepGradient::Push> pushes_;
  /// So many of them are checked, and none of their sums is larger than the bound.
  std::size_t checked_ = 0;
  double bound_ = 0;
  std::shared_ptr<const gpu::RowSums> total_;
  std::vector<std::string> refusals_;
};

}  // namespace gradsum::detail
