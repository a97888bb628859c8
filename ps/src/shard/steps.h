#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ps/src/checkpoint/archivist.h"
#include "ps/src/metrics/meter.h"
#include "ps/src/shard/coordinator.h"

namespace gradsum::ps {

/// Decides when the workers' gradients reach the tables, and with which others.
///
/// A worker waits for the answer to its step, which gives sync its meaning with no further rule: a
/// pull can be served at once, because the sender's last step is applied and its next is not. Under
/// stale:N the worker waits for the answer of N steps before, so up to N + 1 of its steps are held.
/// Under async none is.
///
/// A call throws Error, having changed nothing, for a request that makes no sense. Trouble while
/// gradients are applied fails the job. Calls that return no reply have left the request waiting.
class Steps {
 public:
  /// All outlive it.
  Steps(const ShardOptions& options, Coordinator& coordinator, Catalog& catalog,
        Archivist& archivist, Meter& meter)
      : options_(options),
        coordinator_(coordinator),
        catalog_(catalog),
        archivist_(archivist),
        meter_(meter),
        state_{.contributors = options.workers} {}

  /// For a worker's Step, or the last one of its Leave.
  std::optional<Reply> take(int worker, std::uint64_t call, Step step, bool leaving);
  void stage(int worker, Stage stage);
  std::optional<Reply> commit(int worker, std::uint64_t call);
  std::optional<Reply> flush(int worker, std::uint64_t call, Flush flush);
  void dismiss(const Dismiss& request);

  /// Applies a round of Steps, with what workers have flushed or left with, and gives its answer.
  Done apply_round(const Coordinator::Round& round);
  /// Applies what all workers have flushed, as one sum.
  void apply_flushed();
  /// Applies the remaining gradients, once every worker has left.
  void apply_last();
  /// Takes out of the job the dropped workers whose last steps have been applied.
  void release_dismissed();

  /// Throws Error if a gradient that waits here is for `table` or a later one.
  void require_unused(std::uint32_t table) const;
  /// After a load.
  void restart(std::uint64_t step);

  const StepsState& state() const { return state_; }
  /// For a replica that is catching up.
  void set_state(const StepsState& state);
  /// The first step that stopped halfway, if one has.
  std::optional<std::uint64_t> torn_step() const { return torn_step_; }

 private:
  void check(int worker, const Step& step, bool leaving) const;
  /// Does on the next round what can be done now that this worker's step is held.
  void sum_ahead(int worker);
  void leave(int worker);
  /// A flush has no `clock`, since it ends no step.
  void apply(std::span<const Step* const> steps, int workers, std::optional<std::uint64_t> clock);
  Done applied() const { return {options_.shard == 0 ? catalog_.rates() : Array<double>()}; }

  const ShardOptions& options_;
  Coordinator& coordinator_;
  Catalog& catalog_;
  Archivist& archivist_;
  Meter& meter_;
  std::span<Coordinator::Member> members_ = coordinator_.members();
  StepsState state_;
  std::optional<std::uint64_t> torn_step_;
  /// The workers below this one have their part in the next round added up.
  int summed_ = 0;
};

}  // namespace gradsum::ps
