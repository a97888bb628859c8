#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ps/src/checkpoint/archivist.h"
#include "ps/src/protocol/image.h"
#include "ps/src/server/catalog.h"
#include "ps/src/server/mailbox.h"
#include "ps/src/server/meter.h"
#include "ps/src/server/position.h"

namespace gradsum::ps {

/// One server's logic, with no I/O but through its options' files: requests go in and replies come
/// out. For one thread at a time.
///
/// A Declare, Step or Meet is held until every worker that has not left has sent one. Then they are
/// settled together in rank order, so arrival order changes nothing. A worker waits for that
/// answer, which gives sync its meaning with no further rule: a pull can be served at once, because
/// the sender's last step is applied and its next is not. Under stale:N the worker waits for the
/// answer of N steps before, so the shard holds up to N + 1 steps of each. Under async it holds
/// none.
///
/// Checkpoints aside, the same requests in the same order give the same replies and the same
/// tables, which is what replication rests on.
class Shard {
 public:
  using Outbox = std::vector<Envelope<Reply>>;

  explicit Shard(ShardOptions options);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  /// A request that makes no sense is refused and changes nothing.
  void handle(Envelope<Request> request, Outbox& outbox);
  /// Fails the job, and tells the workers why, unless it has failed already.
  void abort(const std::string& reason, Outbox& outbox);

  // For the final save, in shard_ending.cc.

  /// Drops a save or a load that is under way. The shard gets no requests after this.
  Position end();
  /// Applies the staged steps that `target` has committed, and drops the tables that it lacks.
  void catch_up(const Position& target);
  /// What the job has trained and this shard does not hold.
  std::set<std::string> lacks() const;

  const ShardOptions& options() const { return options_; }
  std::uint64_t steps_applied() const { return steps_applied_; }
  const History& history() const { return archivist_.history(); }
  /// Whether all workers have left.
  bool finished() const { return present_ == 0; }
  const std::optional<std::string>& failure() const { return failure_; }
  const Standing& standing(int worker) const { return members_[worker]; }
  /// The lowest worker that has not left or been expelled, or -1.
  int leader() const;
  bool restoring() const { return archivist_.restoring(); }
  /// The answer to a Probe, if it is these workers that are awaited.
  Waiting waiting_for(std::vector<std::int32_t> workers) const;

  /// A new shard that takes these in order is this one with empty tables. Slices fill them.
  std::vector<Image> describe() const;
  /// Throws Error if it makes no sense.
  void take(Image image);
  Catalog& catalog() { return catalog_; }

 private:
  using Requests = std::vector<Envelope<Request>>;

  struct Member : Standing {
    /// Steps, or one other request.
    std::deque<Envelope<Request>> held{};
    /// All that it has sent to this replica, heartbeats included.
    std::uint64_t messages = 0;
  };

  Member& member(int worker);
  /// The reply, unless it has to wait.
  std::optional<Reply> accept(Envelope<Request>& request, Outbox& outbox);
  /// The reply, if the request is one of those that involve no other worker.
  std::optional<Reply> serve(Envelope<Request>& request, Outbox& outbox);
  Reply archive(const CheckpointRequest& request, Outbox& outbox);
  Waiting missing() const;

  /// Throws Error unless `worker` may send this now. `step` is null for another request that is
  /// held.
  void check_turn(int worker, const Step* step, bool leaving) const;
  /// For a Step or a Leave.
  std::optional<Reply> take_step(Envelope<Request>& request, Outbox& outbox);
  /// The answer to a step that is applied.
  Done stepped() const { return {options_.shard == 0 ? catalog_.rates() : Array<double>()}; }
  void hold(Envelope<Request>& request);
  std::optional<Reply> commit(int worker, std::uint64_t call, Outbox& outbox);
  void dismiss(const Dismiss& request, Outbox& outbox);
  void release_dismissed();
  void part_with(int worker);

  std::optional<Reply> take_flush(Envelope<Request>& request, Outbox& outbox);
  /// Throws Error if a gradient that waits here is for `table` or a later one.
  void require_unused(std::uint32_t table) const;

  /// Settles what no worker keeps waiting any longer.
  void settle_all(Outbox& outbox);
  void settle(Outbox& outbox);
  Reply agree(const Requests& requests);
  /// Applies the held steps and what workers have left with.
  void apply_together(const Requests& requests, Outbox& outbox);
  /// Applies what all workers have flushed, as one sum.
  void apply_flushed(Outbox& outbox);
  /// Trouble fails the job. A flush has no `clock`, since it ends no step.
  void apply(std::span<const Step* const> steps, int workers, std::optional<std::uint64_t> clock,
             Outbox& outbox);

  ShardOptions options_;
  Catalog catalog_;
  Archivist archivist_;
  Meter meter_;
  Mailbox mailbox_;
  std::vector<Member> members_;
  int present_;
  /// How many took part in the latest step. A flush's mean divides by it.
  int contributors_;
  /// How many members have something held.
  int holding_ = 0;
  /// Whose request is being handled.
  int latest_ = 0;
  /// That of the first step, and whose that was.
  std::optional<Consistency> consistency_;
  int first_to_step_ = 0;
  /// Under async, those of the worker that is furthest.
  std::uint64_t steps_applied_ = 0;
  /// The first step that stopped halfway.
  std::optional<std::uint64_t> torn_step_;
  std::optional<std::string> failure_;
};

}  // namespace gradsum::ps
