#pragma once

#include <gradsum/ps/table_options.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/src/cache/hot_set.h"
#include "worker/src/row_list.h"

namespace gradsum::detail {

class Job;

/// The writing half of a table's cache: the sums of hot ids' gradients over the current window.
///
/// They reach the optimizer with a step, or together with all other workers' at a collective, so it
/// runs once on them however many workers there are. Only plain SGD, which is linear in its
/// gradient, takes one worker's by themselves. Calls take the `optimizer` that is in force.
class HeldGradients {
 public:
  HeldGradients(const TableOptions& options, std::uint32_t table);

  /// `updates` are the ending step's for each shard, in float32, or none. This takes out the rows
  /// that can wait, and puts in those that cannot wait any longer.
  void filter(Job& job, const Optimizer& optimizer, ps::Updates& updates);

  /// For a collective: all that is held, as an update for each shard, or none.
  ps::Updates take_all(const Job& job, const Optimizer& optimizer);
  /// Sends all that is held, after this worker's steps.
  void send_early(Job& job, const Optimizer& optimizer);
  void before_assign(Job& job, const Optimizer& optimizer);
  /// After an assign, which has overwritten what the gradients of its `ids` would have done.
  void discard(std::span<const std::int64_t> ids);
  /// After a load.
  void restart() { direct_until_ = 0; }

 private:
  /// Whether adding the step's rows keeps every sum within the wire's type.
  bool fits(const ps::Updates& updates, std::uint64_t window_steps);
  /// Adds the rows of ids that are held already, and appends the others to `rest`.
  void gather(const RowsView& rows, RowList& rest);
  /// Holds row i of `rows` if its id deserves a slot. What loses goes to `leaving_`.
  void hold(const RowsView& rows, std::size_t i);
  /// Whether that row is sure to outlive the window. If not, its gradient has to go now.
  bool outlives_window(std::int64_t id);
  /// As release(), into new updates in the wire's type.
  ps::Updates take(const Job& job);
  /// Moves all that is held into one update for each shard.
  void release(const Job& job, ps::Updates& updates);

  std::uint32_t table_;
  std::size_t width_;
  DType wire_;
  std::optional<std::int64_t> evict_after_steps_;
  HotSet slots_;
  /// By slot.
  RowList held_;
  /// The rate in force in the latest step.
  double lr_;
  /// Nothing is held back in the steps before this one.
  std::uint64_t direct_until_ = 0;
  /// Whether every gradient of this window was so small that no window of such could overflow.
  bool small_ = true;
  /// With eviction, ids that were sent in this window or with the end of the last.
  HotSet renewed_;
  // The ending step's rows that were not held before it, and those that go with it.
  RowList fresh_;
  RowList leaving_;
};

}  // namespace gradsum::detail
